//! What `source` hands to `spec`.

use bytes::Bytes;
use jiff::Timestamp;

use super::Problem;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commit {
    /// The full commit id; empty for a plain folder.
    pub revision: String,
    pub author: String,
    pub signer: Option<String>,
    pub time: Timestamp,
}

/// One input file that differs from the previous update. Paths use `/` and start at the repository's root.
#[derive(Clone, Debug)]
pub struct FileChange {
    pub path: String,
    pub content: FileContent,
}

#[derive(Clone, Debug)]
pub enum FileContent {
    Text(Bytes),
    /// What SOPS decrypted, or kustomize built from such files: every value in it may be secret.
    Decrypted(Bytes),
    /// The file, or the kustomization that should yield it, cannot be read.
    Unreadable(Problem),
    Removed,
}

//! Files encrypted with SOPS.

use std::process::Command;

use anyhow::bail;
use bytes::Bytes;
use serde_json::Value;

use super::{files, filter, kustomization::documents, process};

/// How every value that SOPS has encrypted begins.
const MARKER: &str = "ENC[AES256_GCM,";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    Decrypt,
    /// For commands that apply nothing: the `sops` block is dropped and the values stay as they are.
    None,
}

/// Also true for encrypted values that have lost their `sops` block, and false for a manifest that merely carries
/// an encrypted file inside a string.
pub fn is_encrypted(path: &str, content: &[u8]) -> bool {
    let text = encoding_rs::UTF_8.decode(content).0;
    if !text.contains(MARKER) {
        return false;
    }
    !filter::is_document(path) || documents(content).map_or(true, |all| all.iter().any(has_encrypted_value))
}

fn has_encrypted_value(value: &Value) -> bool {
    match value {
        Value::String(text) => text.starts_with(MARKER),
        Value::Array(entries) => entries.iter().any(has_encrypted_value),
        Value::Object(fields) => fields.values().any(has_encrypted_value),
        _ => false,
    }
}

pub fn open(path: &str, content: &[u8], keys: Keys) -> anyhow::Result<Bytes> {
    let formats = [("yaml", &["yaml", "yml"][..]), ("json", &["json"]), ("dotenv", &["env"]), ("ini", &["ini"])];
    let format = formats.iter().find(|(_, extensions)| files::has_extension(path, extensions));
    let format = format.map_or("binary", |(format, _)| format);
    let text = encoding_rs::UTF_8.decode(content).0;
    if keys == Keys::None {
        return Ok(without_metadata(&text, format).into());
    }
    let mut sops = Command::new("sops");
    sops.args(["--decrypt", "--input-type", format, "--output-type", format, "/dev/stdin"]);
    let (exit, plain) = process::run(&mut sops, text.as_bytes())?;
    if !exit.success {
        // Its other messages quote the file, or digests of what it holds.
        let known = [
            ("Failed to get the data key", "none of its keys is available"),
            ("MAC mismatch", "it was edited after it was encrypted"),
            ("metadata not found", "it has encrypted values but no sops block"),
        ];
        let cause = known.iter().find(|(said, _)| exit.stderr.contains(said));
        bail!("sops cannot decrypt the file: {}", cause.map_or("run `sops decrypt` on it to see why", |(_, why)| why));
    }
    if is_encrypted(path, &plain) {
        bail!("the file still has encrypted values after sops has decrypted it");
    }
    Ok(plain.into())
}

/// YAML keeps its line numbers.
fn without_metadata(text: &str, format: &str) -> String {
    if let ("json", Ok(Value::Object(mut fields))) = (format, serde_json::from_str(text)) {
        fields.remove("sops");
        return format!("{:#}", Value::Object(fields));
    }
    let mut in_block = false;
    let keep = |line: &str| {
        let continues = line.starts_with([' ', '\r', '\n']);
        in_block = line.starts_with("sops:") || (in_block && continues);
        !(in_block || (format == "dotenv" && line.starts_with("sops_")))
    };
    let kept = text.split_inclusive('\n').map(keep);
    text.split_inclusive('\n').zip(kept).map(|(line, kept)| if kept { line } else { "\n" }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &str = "kind: Secret\ndata:\n  a: ENC[AES256_GCM,data:x]\nsops:\n  mac: ENC[AES256_GCM,data:y]\n";

    #[test]
    fn encrypted_values_are_told_from_text_about_them() {
        let utf16: Vec<u8> = format!("\u{feff}{SECRET}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert!(is_encrypted("a.yaml", SECRET.as_bytes()));
        assert!(is_encrypted("a.yaml", &utf16));
        assert!(is_encrypted("a.yaml", b"data:\n  a: ENC[AES256_GCM,data:x]\n"));
        assert!(!is_encrypted("a.yaml", b"data:\n  file: |\n    a: ENC[AES256_GCM,data:x]\n"));
        assert!(!is_encrypted("a.yaml", b"# looks like ENC[AES256_GCM,...]\nkind: Secret\n"));
    }

    #[test]
    fn without_keys_the_block_goes_and_lines_keep_their_numbers() {
        let opened = open("a.yaml", format!("{SECRET}---\nkind: B\n").as_bytes(), Keys::None).unwrap();
        assert_eq!(opened, "kind: Secret\ndata:\n  a: ENC[AES256_GCM,data:x]\n\n\n---\nkind: B\n");
    }
}

//! Refuses a commit that no trusted key has signed. As in git, `ssh-keygen` and `gpgv` do the checking.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context as _, bail, ensure};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use git2::{ErrorCode, Oid, Repository};

use super::read_secret;
use crate::source::{SourceArgs, process};

/// The files are read for every commit.
pub struct Signers {
    ssh: Option<PathBuf>,
    pgp: Option<PathBuf>,
}

impl Signers {
    pub fn new(args: &SourceArgs) -> anyhow::Result<Self> {
        let (ssh, pgp) = (args.allowed_signers_file.clone(), args.pgp_keyring_file.clone());
        for (flag, file) in [("--allowed-signers-file", &ssh), ("--pgp-keyring-file", &pgp)] {
            if let Some(file) = file {
                fs::File::open(file).with_context(|| format!("{flag}: cannot read {}", file.display()))?;
            }
        }
        Ok(Self { ssh, pgp })
    }

    pub fn are_required(&self) -> bool {
        self.ssh.is_some() || self.pgp.is_some()
    }

    /// The signer, if signatures are required.
    pub fn verify(&self, repository: &Repository, commit: Oid) -> anyhow::Result<Option<String>> {
        let signer = self.are_required().then(|| self.signer(repository, commit));
        signer.transpose().with_context(|| format!("commit {commit} is refused"))
    }

    fn signer(&self, repository: &Repository, commit: Oid) -> anyhow::Result<String> {
        let field = if commit.object_format() == git2::ObjectFormat::Sha1 { "gpgsig" } else { "gpgsig-sha256" };
        let (signature, signed) = match repository.extract_signature(&commit, Some(field)) {
            Err(error) if error.code() == ErrorCode::NotFound => bail!("it is not signed"),
            extracted => extracted?,
        };
        let folder = process::private_folder()?;
        fs::write(folder.path().join("signature"), &*signature)?;
        let is_ssh = signature.starts_with(b"-----BEGIN SSH SIGNATURE-----");
        let signer = match (is_ssh, &self.ssh, &self.pgp) {
            (true, Some(allowed), _) => verify_ssh(folder.path(), allowed, &signed)?,
            (false, _, Some(keyring)) => verify_pgp(folder.path(), keyring, &signed)?,
            (true, None, _) => bail!("it has an SSH signature, and there is no --allowed-signers-file"),
            (false, _, None) => bail!("it has no SSH signature, and there is no --pgp-keyring-file"),
        };
        Ok(process::one_line(&signer))
    }
}

/// A key's validity is judged as of now: the signer chooses the commit's date.
fn verify_ssh(folder: &Path, allowed: &Path, signed: &[u8]) -> anyhow::Result<String> {
    fs::write(folder.join("allowed"), read_secret(allowed)?.unwrap_or_default() + "\n")?;
    let ssh_keygen = |arguments: &[&str], input| {
        let mut command = Command::new("ssh-keygen");
        process::run(command.current_dir(folder).args(arguments).args(["-f", "allowed", "-s", "signature"]), input)
    };
    let (found, principals) = ssh_keygen(&["-Y", "find-principals"], &[])?;
    ensure!(found.success, "its key is not in --allowed-signers-file, or has expired");
    for principal in String::from_utf8_lossy(&principals).lines() {
        if ssh_keygen(&["-Y", "verify", "-n", "git", "-I", principal], signed)?.0.success {
            return Ok(principal.into());
        }
    }
    bail!("its SSH signature is not valid")
}

fn verify_pgp(folder: &Path, keyring: &Path, signed: &[u8]) -> anyhow::Result<String> {
    let keys = fs::read(keyring).with_context(|| format!("cannot read {}", keyring.display()))?;
    fs::write(folder.join("keys.gpg"), dearmor(keys).context("--pgp-keyring-file")?)?;
    let mut gpgv = Command::new("gpgv");
    gpgv.current_dir(folder).args(["--homedir", ".", "--keyring", "./keys.gpg", "--status-fd", "1", "signature", "-"]);
    let (exit, status) = process::run(&mut gpgv, signed)?;
    let status = String::from_utf8_lossy(&status);
    let said = |word: &str| status.lines().find_map(|line| line.strip_prefix("[GNUPG:] ")?.strip_prefix(word));
    // gpgv exits with 0 for these too.
    ensure!(said("REVKEYSIG ").is_none(), "its key is revoked");
    ensure!(said("EXPKEYSIG ").or(said("EXPSIG ")).is_none(), "its key or signature has expired");
    ensure!(said("NO_PUBKEY ").is_none(), "its key is not in --pgp-keyring-file");
    let good = said("GOODSIG ").filter(|_| exit.success).context("its OpenPGP signature is not valid")?;
    Ok(good.split_once(' ').map_or(good, |(_, user)| user).into())
}

/// gpgv takes only the binary form, and people mostly have the `--armor` one.
fn dearmor(keys: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let text = String::from_utf8_lossy(&keys);
    let mut binary = Vec::new();
    for block in text.split("-----BEGIN PGP PUBLIC KEY BLOCK-----").skip(1) {
        let lines = block.lines().map(str::trim).take_while(|line| !line.starts_with("-----END"));
        let is_checksum = |line: &str| line.starts_with('=') && line.len() == 5;
        let encoded: String = lines.filter(|line| !line.contains(':') && !is_checksum(line)).collect();
        binary.extend(STANDARD.decode(encoded)?);
    }
    Ok(if binary.is_empty() { keys } else { binary })
}

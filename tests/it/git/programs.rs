//! With the real kustomize, Gitea, sshd, ssh-keygen and gpg.

use std::{fs, net::TcpStream, path::Path};

use anyhow::Result;
use plumbline::source::{CommitState, CommitStatus};
use plumbline_lab::{
    Certificates, Process, Repo, Scratch, free_port,
    process::{command, run},
    wait_until,
};
use serde_json::{Value, json};

use super::{Follower, follow_like_a_fresh_read, hooks::Listener, proxy_to, readable, repo_with, settings, text};

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {{size: small}}\n")
}

#[test]
#[ignore = "make test-git"]
fn kustomize_builds_overlays_and_only_those_whose_inputs_changed() -> Result<()> {
    let patch = config_map("site").replace("small", "large");
    let repo = repo_with(&[
        ("base/kustomization.yaml", "resources: [site.yaml]"),
        ("base/site.yaml", &config_map("site")),
        ("patches/large.yaml", &patch),
        ("a/kustomization.yaml", "namePrefix: a-\nresources: [../base]\npatches: [{path: ../patches/large.yaml}]"),
        (
            "b/kustomization.yaml",
            "resources: [linked]\ntransformers: [prefix.yaml]\nconfigMapGenerator: [{name: g, files: [k=motd]}]",
        ),
        (
            "b/prefix.yaml",
            "{apiVersion: builtin, kind: PrefixTransformer, metadata: {name: p}, prefix: b-, fieldSpecs: [{path: metadata/name}]}",
        ),
        ("b/linked", "-> ../base"),
        ("b/motd", "hello"),
    ])?;
    let mut follower = Follower::new(&repo.url(), &[])?;
    let both = ["a/kustomization.yaml", "b/kustomization.yaml"];
    assert_eq!(follower.fetch()?, both);
    for (path, wanted) in [(both[0], "a-site"), (both[0], "large"), (both[1], "b-site"), (both[1], "k: hello")] {
        assert!(follower.file(path).contains(wanted), "{}", follower.file(path));
    }
    for (path, content, rebuilt) in [
        ("b/motd", "bye".to_owned(), &both[1..]),
        ("b/unlisted.yaml", config_map("other"), &[]),
        ("base/site.yaml", config_map("site").replace("small", "tiny"), &both),
        ("patches/large.yaml", config_map("nothing"), &both[..1]),
    ] {
        repo.write(path, content)?;
        repo.push(path)?;
        assert_eq!(follower.fetch()?, rebuilt, "{path}");
    }
    let failure = follower.file(both[0]);
    assert!(
        failure.contains("kustomize failed") && failure.contains("nothing") && !failure.contains("plumbline-"),
        "{failure}"
    );
    Ok(())
}

#[test]
#[ignore = "make test-git"]
fn following_random_edits_of_overlays_gives_what_a_fresh_read_gives() -> Result<()> {
    let (site, other) = (config_map("site").replace("small", "sSTEP"), config_map("other").replace("small", "oSTEP"));
    let transformer =
        |path| format!("{{apiVersion: builtin, kind: PatchTransformer, metadata: {{name: t}}, path: {path}}}");
    let forms: [(&str, &[&str]); 9] = [
        ("base/kustomization.yaml", &["resources: [site.yaml]", "resources: [site.yaml, other.yaml] # STEP"]),
        ("base/site.yaml", &[&site]),
        ("base/other.yaml", &[&other]),
        ("patch.txt", &[&site]),
        ("a/kustomization.yaml", &["namePrefix: aSTEP\nresources: [../base]", "resources: [../base] # STEP"]),
        ("b/kustomization.yaml", &["nameSuffix: bSTEP\nresources: [../base]\ntransformers: [plugin.yaml]"]),
        ("b/plugin.yaml", &[&transformer("one.yaml"), &transformer("two.txt")]),
        ("b/one.yaml", &[&site]),
        ("b/two.txt", &[&site]),
    ];
    let (repo, mut random) = (Repo::new()?, fastrand::Rng::with_seed(3));
    forms.iter().try_for_each(|(path, texts)| repo.write(path, texts[0]))?;
    let origin = text(&repo.path());
    let mut follower = Follower::new(&origin, &[])?;
    let mut builds = std::collections::BTreeSet::new();
    for step in 0..120 {
        for (path, texts) in forms {
            match random.u8(..40) {
                0 => drop(repo.remove(path)),
                1..8 => repo.write(path, random.choice(texts).unwrap().replace("STEP", &step.to_string()))?,
                _ if !repo.path().join(path).exists() => repo.write(path, texts[0])?,
                _ => {}
            }
        }
        repo.commit("step")?;
        let fresh = follow_like_a_fresh_read(&mut follower, &origin, &[], step)?;
        builds.extend(readable(&fresh).remove("b/kustomization.yaml"));
    }
    assert!(builds.len() > 20, "only {} different builds succeeded", builds.len());
    Ok(())
}

#[test]
#[ignore = "make test-git"]
fn s1_a_failed_build_quotes_no_secret() -> Result<()> {
    let repo = repo_with(&[("kustomization.yaml", "secretGenerator: [{name: s, literals: [marker-value]}]")])?;
    let said = command("kustomize")?.arg("build").arg(repo.path()).output()?.stderr;
    assert!(String::from_utf8(said)?.contains("marker-value"));
    let mut follower = Follower::new(&repo.url(), &[])?;
    follower.fetch()?;
    let failure = follower.file("kustomization.yaml");
    assert!(failure.contains("kustomize failed") && !failure.contains("marker"), "{failure}");
    Ok(())
}

/// Makes a key pair and gives the public half.
fn ssh_key(file: &Path, kind: &str, passphrase: &str) -> Result<String> {
    run(command("ssh-keygen")?.args(["-q", "-t", kind, "-N", passphrase, "-C", "", "-f"]).arg(file))?;
    Ok(fs::read_to_string(file.with_extension("pub"))?)
}

/// An sshd on loopback that lets the current user in with the key in `credentials`, and runs only git.
pub struct SshHost {
    pub credentials: Scratch,
    pub url: String,
    folder: Scratch,
    port: u16,
    server: Option<Process>,
}

impl SshHost {
    pub fn start(repo: &Repo, passphrase: &str) -> Result<Self> {
        let (folder, credentials, port) = (Scratch::new()?, Scratch::new()?, free_port());
        let key = ssh_key(&folder.join("user"), "ed25519", passphrase)?;
        folder.write("authorized", format!("restrict,command=\"git-shell -c \\\"$SSH_ORIGINAL_COMMAND\\\"\" {key}"))?;
        // As a Secret holds it after a trip through Windows and a shell.
        credentials.write("identity", fs::read_to_string(folder.join("user"))?.trim().replace('\n', "\r\n"))?;
        credentials.write("password", passphrase)?;
        let user = run(command("id")?.arg("-un"))?;
        let url = format!("ssh://{}@127.0.0.1:{port}{}", user.trim(), text(&repo.origin()));
        let mut host = Self { credentials, url, folder, port, server: None };
        let known = host.change_keys()?;
        host.credentials.write("known_hosts", known)?;
        Ok(host)
    }

    /// Restarts with two new host keys, and gives the `known_hosts` line for the one that clients prefer less.
    pub fn change_keys(&mut self) -> Result<String> {
        self.server = None;
        let [preferred, other] = [0, 1].map(|_| self.folder.join(format!("host-{}", fastrand::u64(..))));
        ssh_key(&preferred, "ed25519", "")?;
        let key = ssh_key(&other, "ecdsa", "")?;
        let (port, authorized) = (self.port, self.folder.join("authorized"));
        let config = format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {preferred:?}\nHostKey {other:?}\nAuthorizedKeysFile {authorized:?}\n\
             StrictModes no\nPidFile none\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n"
        );
        // Needed only by an sshd that runs as root, which is also when this succeeds.
        let _ = fs::create_dir("/run/sshd");
        let mut sshd = command("sshd")?;
        sshd.args(["-D", "-e", "-f"]).arg(self.folder.write("config", config)?);
        let server = self.server.insert(Process::spawn(&mut sshd, &self.folder.join("log"))?);
        server.wait_ready(|| TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        Ok(format!("[127.0.0.1]:{port} {key}"))
    }
}

#[test]
#[ignore = "make test-git"]
fn g4_a_changed_host_key_is_refused_until_it_is_in_the_file() -> Result<()> {
    let repo = repo_with(&[("a.yaml", "first")])?;
    let mut host = SshHost::start(&repo, "open sesame")?;
    let mut follower = Follower::new(&host.url, &["--git-credentials-dir", &text(host.credentials.path())])?;
    follower.fetch()?;
    assert!(follower.source.fetch()?.is_none());

    let new_key = host.change_keys()?;
    repo.write("a.yaml", "second")?;
    repo.push("second")?;
    let failure = follower.failure();
    assert!(failure.contains("the SSH host key has changed to SHA256:"), "{failure}");
    let old_key = fs::read_to_string(host.credentials.join("known_hosts"))?;
    host.credentials.write("known_hosts", "# no host\n")?;
    follower.fails_with("the SSH host key is not in known_hosts");

    host.credentials.write("known_hosts", old_key + &new_key)?;
    follower.fetch()?;
    assert_eq!(follower.file("a.yaml"), "second");
    host.credentials.write("password", "wrong")?;
    follower.fails_with("Permission denied");
    Ok(())
}

#[test]
#[ignore = "make test-git"]
fn a_silent_ssh_server_meets_the_deadline() -> Result<()> {
    let (silent, credentials) = (std::net::TcpListener::bind("127.0.0.1:0")?, Scratch::new()?);
    credentials.write("known_hosts", ssh_key(&credentials.join("identity"), "ed25519", "")?)?;
    let flags = ["--git-timeout=300ms", "--git-credentials-dir", &text(credentials.path())];
    let failure = Follower::new(&format!("ssh://git@{}/r", silent.local_addr()?), &flags)?.failure();
    assert!(failure.contains("timed out"), "{failure}");
    Ok(())
}

/// Pushes the last commit again with another message under the same signature.
fn push_forgery(repo: &Repo) -> Result<()> {
    let forged = repo.origin().join("forged");
    fs::write(&forged, repo.git(&["cat-file", "commit", "HEAD"])? + " and more\n")?;
    repo.git(&["reset", &repo.git(&["hash-object", "-w", "-t", "commit", &text(&forged)])?])?;
    repo.force_push()
}

#[test]
#[ignore = "make test-git"]
fn only_a_commit_with_a_trusted_ssh_signature_is_taken() -> Result<()> {
    let (repo, keys) = (repo_with(&[("a.yaml", "a")])?, Scratch::new()?);
    let key = ssh_key(&keys.join("key"), "ed25519", "")?;
    let mut follower = Follower::new(&repo.url(), &["--allowed-signers-file", &text(&keys.write("allowed", "")?)])?;
    follower.fails_with("is refused: it is not signed");

    for (name, value) in
        [("gpg.format", "ssh"), ("user.signingKey", &text(&keys.join("key"))), ("commit.gpgSign", "true")]
    {
        repo.git(&["config", name, value])?;
    }
    repo.push("signed")?;
    follower.fails_with("its key is not in --allowed-signers-file");
    keys.write("allowed", format!("ops@example.com valid-before=\"20200101\" {key}"))?;
    follower.fails_with("has expired");
    keys.write("allowed", format!("ops@example.com {}\r\n", key.trim()))?;
    assert_eq!(follower.fetch()?, ["a.yaml"]);
    assert_eq!(follower.commit.signer.as_deref(), Some("ops@example.com"));

    push_forgery(&repo)?;
    follower.fails_with("its SSH signature is not valid");
    Ok(())
}

#[test]
#[ignore = "make test-git"]
fn only_a_commit_with_a_trusted_openpgp_signature_is_taken() -> Result<()> {
    let (repo, home) = (repo_with(&[("a.yaml", "a")])?, Scratch::new()?);
    let gpg = |arguments: &[&str]| run(command("gpg")?.env("GNUPGHOME", home.path()).arg("--batch").args(arguments));
    for user in ["other <other@example.com>", "ops <ops@example.com>"] {
        gpg(&["--passphrase", "", "--quick-generate-key", user, "ed25519", "sign"])?;
    }
    let mut git = command("git")?;
    run(git.current_dir(repo.path()).env("GNUPGHOME", home.path()).args([
        "commit",
        "--amend",
        "--no-edit",
        "--gpg-sign",
    ]))?;
    run(command("gpgconf")?.env("GNUPGHOME", home.path()).args(["--kill", "gpg-agent"]))?;
    repo.force_push()?;

    let export = |user| gpg(&["--armor", "--export", user]);
    let keyring = home.write("trusted.asc", export("other")?)?;
    let start = || Follower::new(&repo.url(), &["--pgp-keyring-file", &text(&keyring)]);
    let mut follower = start()?;
    follower.fails_with("its key is not in --pgp-keyring-file");
    fs::write(&keyring, (export("other")? + &export("ops")?).replace('\n', "\r\n"))?;
    follower.fetch()?;
    assert_eq!(follower.commit.signer.as_deref(), Some("ops <ops@example.com>"));

    let signed = repo.head()?;
    push_forgery(&repo)?;
    follower.fails_with("its OpenPGP signature is not valid");

    repo.git(&["reset", &signed])?;
    repo.force_push()?;
    for revocation in fs::read_dir(home.join("openpgp-revocs.d"))? {
        let armed = fs::read_to_string(revocation?.path())?.replace(":-----BEGIN", "-----BEGIN");
        gpg(&["--no-autostart", "--import", &text(&home.write("revocation", armed)?)])?;
    }
    fs::write(&keyring, gpg(&["--no-autostart", "--armor", "--export"])?)?;
    start()?.fails_with("its key is revoked");
    Ok(())
}

/// Gitea over HTTPS, with the user `ops` and the private repository `ops/fleet`.
pub struct Gitea {
    pub url: String,
    pub token: String,
    pub certificates: Certificates,
    api: String,
    _server: Process,
    folder: Scratch,
}

impl Gitea {
    pub fn start() -> Result<Self> {
        let (folder, certificates, port) = (Scratch::new()?, Certificates::new()?, free_port());
        let (certificate, key) =
            (folder.write("tls.crt", &certificates.certificate)?, folder.write("tls.key", &certificates.key)?);
        let config = format!(
            "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n[server]\nPROTOCOL = https\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\n\
             CERT_FILE = {}\nKEY_FILE = {}\nDISABLE_SSH = true\nOFFLINE_MODE = true\n[database]\nDB_TYPE = sqlite3\n\
             [security]\nINSTALL_LOCK = true\n[webhook]\nALLOWED_HOST_LIST = loopback\n[cron.update_checker]\nENABLED = false\n",
            text(&certificate),
            text(&key),
        );
        let config = folder.write("app.ini", config)?;
        let gitea = |arguments: &str| {
            let mut gitea = command("gitea")?;
            // Gitea writes git's global configuration, and as root would put a file in the place of /dev/null.
            gitea.env("GIT_CONFIG_GLOBAL", folder.join("gitconfig"));
            gitea.env("HOME", folder.path()).arg("--work-path").arg(folder.path()).arg("--config").arg(&config);
            gitea.args(arguments.split(' '));
            anyhow::Ok(gitea)
        };
        run(&mut gitea("migrate")?)?;
        run(&mut gitea(
            "admin user create --username ops --email ops@example.com --random-password --must-change-password=false",
        )?)?;
        let token = run(&mut gitea("admin user generate-access-token --username ops --scopes all --raw")?)?;
        let mut server = Process::spawn(&mut gitea("web")?, &folder.join("output"))?;
        server.wait_ready(|| TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        let (url, api) =
            (format!("https://127.0.0.1:{port}/ops/fleet.git"), format!("https://127.0.0.1:{port}/api/v1"));
        let token = token.split_whitespace().last().unwrap_or_default().to_owned();
        let gitea = Self { url, token, certificates, api, _server: server, folder };
        gitea.post("user/repos", json!({"name": "fleet", "private": true, "default_branch": "main"}))?;
        Ok(gitea)
    }

    fn post(&self, path: &str, body: Value) -> Result<()> {
        let request = self.certificates.agent()?.post(format!("{}/{path}", self.api)).content_type("application/json");
        let mut response = request.header("authorization", format!("token {}", self.token)).send(body.to_string())?;
        anyhow::ensure!(response.status().is_success(), "{path}: {}", response.body_mut().read_to_string()?);
        Ok(())
    }

    pub fn add_hook(&self, address: &str, secret: &str) -> Result<()> {
        let config = json!({"url": format!("http://{address}/hooks/git"), "content_type": "json", "secret": secret});
        self.post(
            "repos/ops/fleet/hooks",
            json!({"type": "gitea", "active": true, "events": ["push"], "config": config}),
        )
    }

    pub fn push(&self, repo: &Repo) -> Result<()> {
        let authority = format!("http.sslCAInfo={}", text(&self.folder.write("ca.crt", &self.certificates.authority)?));
        repo.git(&["-c", &authority, "push", &self.url.replace("://", &format!("://ops:{}@", self.token)), "main"])
            .map(drop)
    }

    /// Newest first.
    pub fn statuses(&self, revision: &str) -> Result<Vec<Value>> {
        let url = format!("{}/repos/ops/fleet/statuses/{revision}?sort=leastindex", self.api);
        let request = self.certificates.agent()?.get(url).header("authorization", format!("token {}", self.token));
        let mut statuses: Vec<Value> = serde_json::from_str(&request.call()?.body_mut().read_to_string()?)?;
        statuses.sort_by_key(|status| std::cmp::Reverse(status["id"].as_u64()));
        Ok(statuses)
    }
}

#[test]
#[ignore = "make test-git"]
fn gitea_over_https_and_a_proxy_with_its_own_hook_and_a_commit_status() -> Result<()> {
    let (gitea, listener, credentials) = (Gitea::start()?, Listener::start()?, Scratch::new()?);
    let repo = repo_with(&[("a.yaml", "first")])?;
    gitea.add_hook(&listener.address.to_string(), "sesame")?;
    gitea.push(&repo)?;
    wait_until("the hook", || listener.wakes() > 0)?;

    let (proxy, sent) = proxy_to(&gitea.url)?;
    let flags = ["--git-credentials-dir", &text(credentials.path()), "--commit-status=gitea", "--git-proxy", &proxy];
    let mut follower = Follower::new(&gitea.url, &flags)?;
    credentials.write("ca.crt", Certificates::new()?.authority)?;
    follower.fails_with("certificate");
    credentials.write("ca.crt", &gitea.certificates.authority)?;
    follower.fails_with("401");
    credentials.write("password", &gitea.token)?;
    assert_eq!(follower.fetch()?, ["a.yaml"]);

    credentials.write("password", "")?;
    credentials.write("bearerToken", &gitea.token)?;
    repo.write("a.yaml", "second")?;
    let revision = repo.commit("second")?;
    gitea.push(&repo)?;
    follower.fetch()?;
    assert_eq!(follower.file("a.yaml"), "second");

    assert!(sent.lock().starts_with("CONNECT ") && !sent.lock().contains(&gitea.token));

    let status = CommitStatus::new(&settings(&gitea.url, &flags)?, "eu")?.unwrap();
    for state in [CommitState::Pending, CommitState::Pending, CommitState::Failure] {
        status.report(&revision, state, "2 \"clusters\"")?;
    }
    let shown = |status: &Value| json!([status["status"], status["context"], status["description"]]);
    let wanted = ["failure", "pending"].map(|state| json!([state, "plumbline/eu", "2 \"clusters\""]));
    assert_eq!(gitea.statuses(&revision)?.iter().map(shown).collect::<Vec<_>>(), wanted);

    credentials.write("ca.crt", Certificates::new()?.authority)?;
    assert!(follower.failure().contains("certificate"), "a CA that was taken out is no longer trusted");
    Ok(())
}

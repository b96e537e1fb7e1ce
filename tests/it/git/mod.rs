//! From a git host to files, and the push hooks that announce a commit.

mod daemon;
mod fetch;
mod files;
mod hooks;
mod programs;

use std::{
    collections::BTreeMap,
    io::{BufRead as _, BufReader, Read as _, Write as _},
    net::{Shutdown, TcpListener, TcpStream},
    sync::Arc,
    thread,
};

use anyhow::{Context as _, Result};
use clap::Parser;
use parking_lot::Mutex;
use plumbline::{
    model::{Commit, FileChange, FileContent},
    source::{Source, SourceArgs},
};

/// Paths with their text, or with `! PROBLEM`.
type Seen = BTreeMap<String, String>;

/// A source, and the files that its updates add up to.
struct Follower {
    source: Source,
    files: Seen,
    commit: Commit,
}

fn settings(repo: &str, flags: &[&str]) -> Result<SourceArgs> {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        source: SourceArgs,
    }
    Ok(Flags::try_parse_from([&["plumbline", "--repo", repo], flags].concat())?.source)
}

impl Follower {
    fn new(repo: &str, flags: &[&str]) -> Result<Self> {
        Ok(Self { source: Source::open(&settings(repo, flags)?)?, files: Seen::new(), commit: Commit::default() })
    }

    /// Expects an update, and gives the paths in it.
    fn fetch(&mut self) -> Result<Vec<String>> {
        let update = self.source.fetch()?.context("nothing new")?;
        self.commit = update.commit;
        let paths = update.changes.iter().map(|change| change.path.clone()).collect();
        add(&mut self.files, update.changes);
        Ok(paths)
    }

    fn failure(&mut self) -> String {
        format!("{:#}", self.source.fetch().expect_err("the fetch should fail"))
    }

    #[track_caller]
    fn fails_with(&mut self, words: &str) {
        let failure = self.failure();
        assert!(failure.contains(words), "{failure}");
    }

    fn file(&self, path: &str) -> &str {
        self.files.get(path).unwrap_or_else(|| panic!("no {path} in {:?}", self.files))
    }
}

fn readable(files: &Seen) -> Seen {
    files.clone().into_iter().filter(|(_, text)| !text.starts_with('!')).collect()
}

/// Has `follower` take the last commit, and compares it with a fresh read, which it gives.
#[track_caller]
fn follow_like_a_fresh_read(follower: &mut Follower, origin: &str, flags: &[&str], step: usize) -> Result<Seen> {
    follower.fetch()?;
    let mut fresh = Follower::new(origin, flags)?;
    fresh.fetch()?;
    assert_eq!(readable(&follower.files), readable(&fresh.files), "step {step}");
    assert!(fresh.files.iter().all(|(path, text)| follower.files.get(path) == Some(text)), "step {step}");
    Ok(fresh.files)
}

fn add(files: &mut Seen, changes: Vec<FileChange>) {
    for FileChange { path, content } in changes {
        match content {
            FileContent::Text(text) | FileContent::Decrypted(text) => {
                files.insert(path, String::from_utf8_lossy(&text).into())
            }
            FileContent::Unreadable(problem) => files.insert(path, format!("! {problem}")),
            FileContent::Removed => Some(files.remove(&path).expect("only a file that was there is removed")),
        };
    }
}

/// A repository whose one commit holds `files`. A text of `-> TARGET` makes a symbolic link.
fn repo_with(files: &[(&str, &str)]) -> Result<plumbline_lab::Repo> {
    let repo = plumbline_lab::Repo::new()?;
    files.iter().try_for_each(|(path, text)| write(&repo, path, text))?;
    repo.push("start")?;
    Ok(repo)
}

fn write(repo: &plumbline_lab::Repo, path: &str, text: &str) -> Result<()> {
    let _ = std::fs::remove_file(repo.path().join(path));
    repo.write(path, text)?;
    if let Some(target) = text.strip_prefix("-> ") {
        std::fs::remove_file(repo.path().join(path))?;
        std::os::unix::fs::symlink(target, repo.path().join(path))?;
    }
    Ok(())
}

fn text(path: &std::path::Path) -> String {
    path.display().to_string()
}

/// An HTTP proxy that leads to the server of `url` whatever is asked for, and keeps all that its clients send.
fn proxy_to(url: &str) -> Result<(String, Arc<Mutex<String>>)> {
    let (listener, sent) = (TcpListener::bind("127.0.0.1:0")?, Arc::<Mutex<String>>::default());
    let (proxy, log) = (format!("http://{}", listener.local_addr()?), sent.clone());
    let address = url.split('/').nth(2).unwrap().to_owned();
    let relay = move |mut client: TcpStream| -> Result<()> {
        let (mut server, mut buffer) = (TcpStream::connect(&address)?, [0; 4096]);
        let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || std::io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Both)));
        if client.peek(&mut buffer)? > 0 && buffer[0] == b'C' {
            let head = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head: String = head.collect();
            log.lock().push_str(&head);
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        }
        while let length @ 1.. = client.read(&mut buffer)? {
            log.lock().push_str(&String::from_utf8_lossy(&buffer[..length]));
            match str::from_utf8(&buffer[..length]) {
                Ok(head) => server.write_all(head.replace(&format!(" http://{address}"), " ").as_bytes())?,
                Err(_) => server.write_all(&buffer[..length])?,
            }
        }
        Ok(server.shutdown(Shutdown::Both)?)
    };
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let relay = relay.clone();
            thread::spawn(move || relay(client));
        }
    });
    Ok((proxy, sent))
}

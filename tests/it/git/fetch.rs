//! Fetching from the real git, over HTTP and from disk.

use std::{
    fs,
    io::Write as _,
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::Result;
use plumbline_lab::{GitFault, Repo, Scratch, http, process, wait_until};

use super::{Follower, proxy_to, repo_with, text};

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}

fn push(repo: &Repo, content: &str) -> Result<String> {
    repo.write("a.yaml", content)?;
    repo.push(content)
}

#[test]
fn a_push_costs_two_requests_and_a_poll_one_through_a_proxy() -> Result<()> {
    let repo = repo_with(&[("a.yaml", "0"), ("b/b.yaml", "b")])?;
    (0..30).try_for_each(|_| repo.commit("history").map(drop))?;
    repo.force_push()?;
    let (proxy, sent) = proxy_to(&repo.url())?;
    let mut follower = Follower::new(&repo.url(), &["--git-proxy", &proxy])?;
    assert_eq!(follower.fetch()?, ["a.yaml", "b/b.yaml"]);
    let requests = || {
        let sent = std::mem::take(&mut *sent.lock());
        ["GET http", "POST http"].map(|verb| sent.matches(verb).count())
    };
    assert_eq!(requests(), [1, 1]);

    let revision = push(&repo, "1")?;
    assert_eq!(follower.fetch()?, ["a.yaml"]);
    assert_eq!(requests(), [1, 1]);
    assert_eq!((&follower.commit.revision, &*follower.commit.author), (&revision, "ops <ops@example.com>"));
    assert!(follower.source.fetch()?.is_none());
    assert_eq!(requests(), [1, 0]);
    Ok(())
}

#[test]
fn a_branch_a_tag_or_a_commit() -> Result<()> {
    let repo = repo_with(&[("a.yaml", "pinned")])?;
    let (pinned, tagged) = (repo.head()?, push(&repo, "tagged")?);
    repo.git(&["tag", "--annotate", "--message=one", "1.30"])?;
    let tip = push(&repo, "tip")?;
    repo.git(&["push", "--tags"])?;
    for origin in [repo.url(), text(&repo.origin()), format!("file://{}", text(&repo.path()))] {
        for (reference, revision) in [("main", &tip), ("HEAD", &tip), ("1.30", &tagged), (&pinned, &pinned)] {
            let mut follower = Follower::new(&origin, &["--ref", reference])?;
            follower.fetch()?;
            assert_eq!(&follower.commit.revision, revision);
            assert!(follower.source.fetch()?.is_none());
        }
        Follower::new(&origin, &["--ref=master"])?.fails_with("no branch, tag or full commit id master");
        Follower::new(&origin, &["--ref", &"1".repeat(40)])?.failure();
    }
    Ok(())
}

#[test]
fn a_repository_with_sha256_ids() -> Result<()> {
    let repo = Repo::new()?;
    for (folder, kind) in [(repo.path().join(".git"), "--no-bare"), (repo.origin(), "--bare")] {
        fs::remove_dir_all(&folder)?;
        let mut init = process::command("git")?;
        init.args(["init", "-b", "main", "--object-format=sha256", kind]);
        process::run(init.arg(if kind == "--bare" { folder } else { repo.path() }))?;
    }
    for (key, value) in
        [("user.name", "ops"), ("user.email", "ops@example.com"), ("remote.origin.url", &text(&repo.origin()))]
    {
        repo.git(&["config", key, value])?;
    }
    let mut follower = Follower::new(&repo.url(), &[])?;
    for content in ["first\n".repeat(99), "first\n".repeat(100)] {
        let revision = push(&repo, &content)?;
        follower.fetch()?;
        assert_eq!((revision.len(), &follower.commit.revision, follower.file("a.yaml")), (64, &revision, &*content));
    }
    Ok(())
}

#[test]
fn g1_rewritten_history_is_followed_and_told_apart() -> Result<()> {
    let repo = repo_with(&[("a.yaml", "first")])?;
    let (first, second) = (repo.head()?, push(&repo, "second")?);
    let mut follower = Follower::new(&repo.url(), &[])?;
    let ancestry = follower.source.ancestry();
    follower.fetch()?;
    assert!(ancestry.contains(&second, &first) && !ancestry.contains(&first, &second));

    repo.git(&["reset", "--hard", &first])?;
    let amended = push(&repo, "amended")?;
    assert!(!ancestry.contains(&second, &amended));
    follower.fetch()?;
    assert_eq!(follower.file("a.yaml"), "amended");
    assert!(ancestry.contains(&amended, &first) && !ancestry.contains(&amended, &second));

    repo.git(&["merge", "--strategy=ours", "--no-edit", &second])?;
    let merged = repo.push("merged")?;
    follower.fetch()?;
    assert!(!ancestry.read_ahead(&merged), "a short history is read at once");
    assert!([&first, &second, &amended].iter().all(|revision| ancestry.contains(&merged, revision)));
    assert!(!ancestry.contains(&merged, &"1".repeat(40)) && !ancestry.contains(&merged, ""));

    repo.git(&["reset", "--hard", &first])?;
    repo.force_push()?;
    follower.fetch()?;
    assert_eq!(follower.file("a.yaml"), "first");
    assert!(!ancestry.contains(&first, &merged));
    Ok(())
}

#[test]
fn g2_the_next_poll_recovers_from_any_damage_to_the_clone() -> Result<()> {
    let (repo, cache) = (repo_with(&[("a.yaml", "0"), ("b.yaml", "b")])?, Scratch::new()?);
    let flags = ["--cache-dir", &text(cache.path())];
    let mut follower = Follower::new(&repo.url(), &flags)?;
    follower.fetch()?;
    type Damage = fn(&Path) -> std::io::Result<()>;
    let lock: Damage = |file| fs::write(format!("{}.lock", file.display()), "");
    let garble: Damage = |file| {
        let mut content = fs::read(file)?;
        content.iter_mut().skip(30).step_by(7).for_each(|byte| *byte ^= 0x55);
        fs::remove_file(file).and_then(|()| fs::write(file, content))
    };
    let empty: Damage = |file| fs::remove_file(file).and_then(|()| fs::write(file, ""));
    let remove: Damage = |file| fs::remove_file(file);
    let mut step = 0;
    for part in [".git/", "/objects/", ".pack", ".idx", "/refs/", "/config"] {
        for damage in [garble, empty, remove, lock] {
            step += 1;
            push(&repo, &format!("before {step}"))?;
            follower.fetch()?;
            let files = files_under(cache.path());
            files.iter().filter(|file| text(file).contains(part)).try_for_each(|file| damage(file))?;
            push(&repo, &format!("after {step}"))?;
            if step % 3 == 0 {
                drop(follower);
                follower = Follower::new(&repo.url(), &flags)?;
            }
            follower.fetch()?;
            assert_eq!([follower.file("a.yaml"), follower.file("b.yaml")], [&format!("after {step}"), "b"]);
        }
    }
    Ok(())
}

#[test]
fn a_restart_uses_the_clone_and_two_processes_do_not_share_one() -> Result<()> {
    let (repo, cache) = (repo_with(&[("a.yaml", "a")])?, Scratch::new()?);
    let (proxy, sent) = proxy_to(&repo.url())?;
    let start = || Follower::new(&repo.url(), &["--cache-dir", &text(cache.path()), "--git-proxy", &proxy]);
    start()?.fetch()?;
    // The lock goes only when a child that another test forked meanwhile has started its program.
    let owner = files_under(cache.path()).into_iter().find(|file| text(file).ends_with(".owner")).unwrap();
    wait_until("the clone is free", || {
        fs::File::open(&owner).is_ok_and(|file| file.try_lock().is_ok() && file.unlock().is_ok())
    })?;
    let mut restarted = start()?;
    assert_eq!(restarted.fetch()?, ["a.yaml"]);
    assert_eq!(sent.lock().matches("POST http").count(), 1);
    let mut second = start()?;
    second.fetch()?;
    assert_eq!(files_under(cache.path()).iter().filter(|file| text(file).ends_with(".pack")).count(), 2);
    Ok(())
}

#[test]
fn the_clone_does_not_keep_growing() -> Result<()> {
    let (repo, cache) = (repo_with(&[("a.yaml", "a")])?, Scratch::new()?);
    let mut follower = Follower::new(&repo.url(), &["--cache-dir", &text(cache.path())])?;
    let size = || files_under(cache.path()).iter().map(|file| file.metadata().unwrap().len()).sum::<u64>();
    let mut sizes = Vec::new();
    for fill in 0..8 {
        repo.write("large.bin", vec![fill; 12 << 20])?;
        repo.push("grow")?;
        follower.fetch()?;
        assert!(follower.source.fetch()?.is_none());
        sizes.push(size() >> 20);
    }
    assert!(sizes.iter().all(|size| *size <= 70) && !sizes.is_sorted(), "{sizes:?}");
    Ok(())
}

#[test]
fn a_server_that_is_silent_or_drips_meets_the_deadline() -> Result<()> {
    let repo = repo_with(&[("a.yaml", "a")])?;
    repo.set_fault(Some(GitFault::Silence));
    let dripping = http::Server::start(|_, mut socket| {
        write!(socket, "HTTP/1.1 200 OK\r\ncontent-type: application/x-git-upload-pack-advertisement\r\n\r\n")?;
        loop {
            socket.write_all(b"0005x")?;
            thread::sleep(Duration::from_millis(10));
        }
    })?;
    for url in [repo.url(), format!("http://{}/r", dripping.address())] {
        let failure = Follower::new(&url, &["--git-timeout=200ms"])?.failure();
        assert!(failure.contains("timed out"), "{failure}");
    }
    Ok(())
}

#[test]
fn s2_a_password_in_the_url_works_and_is_in_no_error() -> Result<()> {
    let repo = repo_with(&[("a.yaml", "a")])?;
    for password in ["hun^ter@2", "hun%5Eter%402"] {
        let mut follower = Follower::new(&repo.url().replace("://", &format!("://ops:{password}@")), &[])?;
        repo.require_password("ops", "other");
        let failure = follower.failure();
        assert!(failure.contains("401") && failure.contains(&repo.url()) && !failure.contains("hun"), "{failure}");
        repo.require_password("ops", "hun^ter@2");
        follower.fetch()?;
    }
    Ok(())
}

#[test]
fn credentials_are_read_again_for_every_fetch() -> Result<()> {
    let (repo, credentials) = (repo_with(&[("a.yaml", "a")])?, Scratch::new()?);
    repo.require_password("ops", "new");
    credentials.write("username", "ops\n")?;
    credentials.write("password", "old\n")?;
    let mut follower = Follower::new(&repo.url(), &["--git-credentials-dir", &text(credentials.path())])?;
    follower.fails_with("401");
    credentials.write("password", "new\r\n")?;
    assert_eq!(follower.fetch()?, ["a.yaml"]);
    Ok(())
}

#[test]
fn a_redirect_to_another_host_is_followed_without_the_credentials() -> Result<()> {
    let repo = repo_with(&[("a.yaml", "a")])?;
    let location = format!("{}/info/refs?service=git-upload-pack", repo.url());
    let moved = http::Server::start(move |_, socket| Ok(http::respond(socket, 301, &[("location", &location)], b"")?))?;
    let mut follower = Follower::new(&format!("http://ops:secret@{}/old", moved.address()), &[])?;
    assert_eq!(follower.fetch()?, ["a.yaml"]);
    repo.require_password("ops", "secret");
    follower.fails_with("401");
    Ok(())
}

#[test]
fn a_local_repository_wakes_on_loose_and_packed_references() -> Result<()> {
    let repo = repo_with(&[("a.yaml", "first")])?;
    let first = repo.head()?;
    let watched = || -> Result<_> {
        let (mut follower, (wake, woken)) = (Follower::new(&text(&repo.path()), &[])?, mpsc::channel());
        follower.source.watch(move || wake.send(()).unwrap_or_default())?;
        follower.fetch()?;
        Ok((follower, woken))
    };
    let (mut follower, woken) = watched()?;
    repo.write("a.yaml", "second")?;
    assert!(follower.source.fetch()?.is_none(), "the work tree is not read");
    let second = repo.commit("second")?;
    wait_until("a wake", || woken.try_recv().is_ok())?;
    assert_eq!(follower.fetch()?, ["a.yaml"]);

    repo.git(&["pack-refs", "--all"])?;
    let (mut follower, woken) = watched()?;
    let (packed, lock) = (repo.path().join(".git/packed-refs"), repo.path().join(".git/packed-refs.lock"));
    fs::write(&lock, fs::read_to_string(&packed)?.replace(&second, &first))?;
    fs::rename(lock, packed)?;
    wait_until("a wake", || woken.try_recv().is_ok())?;
    follower.fetch()?;
    assert_eq!(follower.file("a.yaml"), "first");
    Ok(())
}

#[test]
fn a_plain_folder_is_followed_but_not_one_inside_a_work_tree() -> Result<()> {
    let (folder, (wake, woken)) = (Scratch::new()?, mpsc::channel());
    folder.write("a.yaml", "a")?;
    let mut follower = Follower::new(&text(folder.path()), &[])?;
    follower.source.watch(move || wake.send(()).unwrap_or_default())?;
    follower.fetch()?;
    assert!(follower.source.fetch()?.is_none());
    folder.write("b/b.yaml", "b")?;
    wait_until("a wake", || woken.try_recv().is_ok())?;
    assert_eq!(follower.fetch()?, ["b/b.yaml"]);

    let repo = repo_with(&[("fleet/a.yaml", "a")])?;
    assert!(
        Follower::new(&text(&repo.path().join("fleet")), &[]).is_err_and(|error| error.to_string().contains("--path"))
    );
    Ok(())
}

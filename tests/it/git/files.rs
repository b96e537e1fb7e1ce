//! Which files count, in a commit and on disk.

use anyhow::Result;
use plumbline::source::{FilterArgs, Keys, MAX_FILE_SIZE, read_paths, read_revision};
use plumbline_lab::Scratch;

use super::{Follower, Seen, add, follow_like_a_fresh_read, readable, repo_with, text, write};

fn read(files: &[(&str, &str)], flags: &[&str]) -> Result<Seen> {
    let repo = repo_with(files)?;
    let mut follower = Follower::new(&text(&repo.path()), flags)?;
    follower.fetch()?;
    Ok(follower.files)
}

fn paths(files: &Seen) -> Vec<&str> {
    files.keys().map(String::as_str).collect()
}

#[test]
fn documents_under_the_path_count_but_not_hidden_folders_or_flux_system() -> Result<()> {
    let names =
        ["a.yaml", "b/c.YML", "b/d.json", "README.md", ".github/e.yaml", "b/flux-system/f.yaml", "b/tmp/g.yaml"];
    let files = names.map(|name| (name, "x: 1"));
    assert_eq!(paths(&read(&files, &["--exclude=tmp"])?), ["a.yaml", "b/c.YML", "b/d.json"]);
    assert_eq!(paths(&read(&files, &["--path=./b/", "--include=*.json"])?), ["b/d.json"]);
    assert_eq!(paths(&read(&files, &["--path=.github"])?), [".github/e.yaml"]);
    Ok(())
}

#[test]
fn a_missing_path_is_an_error_and_never_an_empty_fleet() -> Result<()> {
    let repo = repo_with(&[("fleet/a.yaml", "a"), ("README.md", "")])?;
    Follower::new(&repo.url(), &["--path=flete"])?.fails_with("no folder flete");
    assert!(Follower::new(&repo.url(), &["--path=../x"]).is_err());

    let mut follower = Follower::new(&repo.url(), &["--path=fleet"])?;
    follower.fetch()?;
    repo.git(&["mv", "fleet", "moved"])?;
    repo.push("move")?;
    follower.fails_with("no folder fleet");
    repo.write("fleet/b.yaml", "b")?;
    repo.push("mend")?;
    assert_eq!(follower.fetch()?, ["fleet/a.yaml", "fleet/b.yaml"]);
    Ok(())
}

#[test]
fn links_work_inside_the_repository_and_cannot_lead_out() -> Result<()> {
    let outside = Scratch::new()?;
    let secret = format!("-> {}", text(&outside.write("secret.yaml", "marker")?));
    let repo = repo_with(&[
        ("shared/a.txt", "a"),
        ("more/m.yaml", "m"),
        ("fleet/a.yaml", "-> ../shared/a.txt"),
        ("fleet/more", "-> ../more"),
        ("fleet/again", "-> ."),
        ("fleet/absolute.yaml", &secret),
        ("fleet/out", &format!("-> {}", text(outside.path()))),
        ("fleet/up.yaml", "-> ../../fleet.git/config"),
        ("fleet/git.yaml", "-> ../.git/config"),
        ("fleet/loop.yaml", "-> loop.yaml"),
    ])?;
    let mut follower = Follower::new(&repo.url(), &["--path=fleet"])?;
    follower.fetch()?;
    let found: Vec<_> = follower.files.values().map(|text| text.rsplit("link ").next().unwrap()).collect();
    let (out, nowhere) = ("leads out of the repository", "leads to no file");
    assert_eq!(found, ["a", out, nowhere, nowhere, out, "m"]);

    let mut on_disk = Seen::new();
    add(&mut on_disk, read_paths(&[repo.path().join("fleet")], &FilterArgs::default(), Keys::None)?);
    assert_eq!(
        format!("{on_disk:?}").replace(&format!("{}/", text(&repo.path())), ""),
        format!("{:?}", follower.files)
    );

    repo.write("shared/a.txt", "changed")?;
    repo.push("change the target")?;
    assert_eq!(follower.fetch()?, ["fleet/a.yaml"]);
    Ok(())
}

#[test]
fn a_file_past_the_limit_is_refused_and_the_rest_is_read() -> Result<()> {
    let folder = Scratch::new()?;
    folder.write("small.yaml", "a")?;
    std::fs::File::create(folder.join("large.yaml"))?.set_len(MAX_FILE_SIZE + 1)?;
    let mut follower = Follower::new(&text(folder.path()), &[])?;
    follower.fetch()?;
    assert!(follower.file("large.yaml").contains("larger than the limit of 64 MiB"));
    assert_eq!(follower.file("small.yaml"), "a");
    Ok(())
}

#[test]
fn a_tree_that_stands_for_a_billion_paths_is_refused() -> Result<()> {
    let repo = repo_with(&[("a.yaml", "a")])?;
    let mut follower = Follower::new(&repo.url(), &[])?;
    follower.fetch()?;
    let git = git2::Repository::open(repo.path())?;
    let mut inner = git.blob(b"")?;
    for mode in [0o100644, 0o040000, 0o040000] {
        let mut tree = git.treebuilder(None)?;
        (0..1000).try_for_each(|name| tree.insert(name.to_string(), inner, mode).map(drop))?;
        inner = tree.write()?;
    }
    let commit = repo.git(&["commit-tree", "-m", "many", &inner.to_string()])?;
    repo.git(&["update-ref", "HEAD", &commit])?;
    repo.force_push()?;
    follower.fails_with("more than 1000000 files and folders");
    Ok(())
}

#[test]
fn a_plain_kustomization_yields_what_it_lists_and_a_base_is_not_read_alone() -> Result<()> {
    let files = [
        ("base/kustomization.yaml", "resources: [a.yaml]"),
        ("base/a.yaml", ""),
        ("base/unlisted.yaml", ""),
        (
            "prod/kustomization.yml",
            "\u{feff}kind: Kustomization\r\nResources:\r\n- ../base\r\n- b.txt\r\n- flux-system\r\n",
        ),
        ("prod/b.txt", ""),
        ("prod/flux-system/kustomization.yaml", "resources: [gotk.yaml]"),
        ("prod/flux-system/gotk.yaml", ""),
        ("prod/dropped/kustomization.yaml", "resources: [c.yaml]"),
        ("prod/dropped/c.yaml", ""),
        ("component/kustomization.yaml", "kind: Component\nresources: [d.yaml]"),
        ("component/d.yaml", ""),
        ("loose.yaml", ""),
    ];
    assert_eq!(paths(&read(&files, &[])?), ["base/a.yaml", "loose.yaml", "prod/b.txt"]);
    assert_eq!(paths(&read(&files, &["--path=prod"])?), ["base/a.yaml", "prod/b.txt"]);
    assert_eq!(paths(&read(&files, &["--include=prod"])?), ["base/a.yaml", "prod/b.txt"]);
    assert_eq!(paths(&read(&files, &["--exclude=prod"])?), ["loose.yaml"]);
    Ok(())
}

#[test]
fn an_include_reaches_through_a_plain_kustomization() -> Result<()> {
    let files =
        [("kustomization.yaml", "resources: [a/x.yaml, b/x.yaml, b/gone.yaml]"), ("a/x.yaml", ""), ("b/x.yaml", "")];
    assert_eq!(paths(&read(&files, &["--include=a"])?), ["a/x.yaml"]);
    Ok(())
}

#[test]
fn a_faulty_kustomization_says_what_and_where() -> Result<()> {
    let cases = [
        ("resources:\n- gone.yaml", ":2:3: gone.yaml does not exist"),
        ("resources:\n- ../../up.yaml", ":2:3: ../../up.yaml leads out of the repository"),
        ("resources:\n- https://token@git.test/r", ":2:3: this entry is remote"),
        ("resources: [.]", ":1:13: . leads back to this kustomization"),
        ("resources: x.yaml", ":1:1: resources: expected a list of paths"),
        ("\nresuorces: []", ":2:1: resuorces: a kustomization has no such field"),
        ("resources: [", ":"),
        ("", ":1:1: a kustomization is one document"),
        ("helmCharts: [{name: x}]", ":1:1: helmCharts: Helm charts are not inflated"),
        ("patches: [{Path: /outside.yaml}]", ":1:18: /outside.yaml leads out of the repository"),
        ("secretGenerator: [{name: s, files: [k=../../key]}]", ":1:39: ../../key leads out of the repository"),
        ("components: [github.com/o/r]", ":1:14: this entry is remote"),
        ("generators: ['{apiVersion: x/v1, kind: Exec}']", ":1:1: generators: only kustomize's built-in"),
        ("transformers: ['{apiVersion: builtin, kind: PatchTransformer, path: /p}']", ":1:69: /p leads out"),
    ];
    let names: Vec<_> = (0..cases.len()).map(|index| format!("{index:02}/kustomization.yaml")).collect();
    let files: Vec<_> = names.iter().zip(cases).map(|(name, (text, _))| (name.as_str(), text)).collect();
    let found = read(&files, &[])?;
    assert_eq!(found.len(), cases.len(), "{found:?}");
    for ((name, (_, wanted)), found) in names.iter().zip(cases).zip(found.values()) {
        assert!(found.starts_with(&format!("! {name}{wanted}")), "{found}");
    }
    Ok(())
}

#[test]
fn a_kustomization_that_breaks_removes_nothing_and_frees_no_base() -> Result<()> {
    let repo = repo_with(&[
        ("base/kustomization.yaml", "resources: [a.yaml]"),
        ("base/a.yaml", "a"),
        ("prod/kustomization.yaml", "resources: [../base, eu/b.yaml]"),
        ("prod/eu/b.yaml", "b"),
    ])?;
    let mut follower = Follower::new(&repo.url(), &[])?;
    follower.fetch()?;
    let whole = follower.files.clone();
    repo.write("prod/kustomization.yaml", "resources: [../base, eu/b.yaml")?;
    repo.push("break")?;
    follower.fetch()?;
    assert_eq!(paths(&follower.files), ["base/a.yaml", "prod/eu/b.yaml", "prod/kustomization.yaml"]);
    assert!(follower.files.values().all(|text| text.starts_with("! prod/kustomization.yaml:")), "{:?}", follower.files);

    let mut restarted = Follower::new(&repo.url(), &[])?;
    assert_eq!(restarted.fetch()?, ["prod/kustomization.yaml"]);

    repo.git(&["revert", "--no-edit", "HEAD"])?;
    repo.force_push()?;
    follower.fetch()?;
    assert_eq!(follower.files, whole);
    Ok(())
}

#[test]
fn an_encrypted_file_that_cannot_be_decrypted_is_not_passed_on() -> Result<()> {
    let found = read(&[("secret.yaml", "kind: Secret\nstringData:\n  a: ENC[AES256_GCM,data:eA==,type:str]\n")], &[])?;
    assert!(found["secret.yaml"].starts_with("! secret.yaml:1:1: "), "{found:?}");
    Ok(())
}

#[test]
fn a_revision_has_the_paths_of_the_work_tree() -> Result<()> {
    let repo = repo_with(&[
        ("fleet/kustomization.yaml", "resources: [a.yaml, ../b.yaml]"),
        ("fleet/a.yaml", "old"),
        ("b.yaml", "b"),
    ])?;
    repo.write("fleet/a.yaml", "new")?;
    repo.write("added/c.yaml", "c")?;
    let (folder, all) = (repo.path().join("fleet"), FilterArgs::default());
    let (mut then, mut now) = (Seen::new(), Seen::new());
    add(&mut then, read_revision(&folder, "HEAD", &all, Keys::None)?);
    add(&mut now, read_paths(std::slice::from_ref(&folder), &all, Keys::None)?);
    assert_eq!(paths(&then), paths(&now));
    assert_eq!(then.into_values().chain(now.into_values()).collect::<Vec<_>>(), ["b", "old", "b", "new"]);
    assert!(read_revision(&repo.path().join("added"), "HEAD", &all, Keys::None)?.is_empty());
    assert!(read_revision(&folder, "no-such", &all, Keys::None).is_err());
    Ok(())
}

#[test]
fn a_file_that_the_kustomization_does_not_list_stays_out_whatever_came_before() -> Result<()> {
    let list = "resources: [x.yaml]";
    let repo = repo_with(&[("kustomization.yaml", list), ("backup.txt", list), ("x.yaml", "x: 1")])?;
    let mut follower = Follower::new(&text(&repo.path()), &[])?;
    follower.fetch()?;
    let commented = "resources: [x.yaml] # the only one";
    for (path, content) in [("backup.txt", ""), ("y.yaml", ""), ("kustomization.yaml", commented), ("z.yaml", "")] {
        repo.write(path, content)?;
        repo.commit(path)?;
        assert_eq!(follower.fetch()?, [""; 0], "{path}");
    }
    Ok(())
}

#[test]
fn a_new_file_beside_a_kustomization_that_cannot_be_read_is_not_loose() -> Result<()> {
    let repo = repo_with(&[("a/kustomization.yaml", "resources: []"), ("a/kustomization.yml", "resources: []")])?;
    let mut follower = Follower::new(&text(&repo.path()), &["--include=*.prod.yaml"])?;
    follower.fetch()?;
    repo.write("a/x.prod.yaml", "x: 1")?;
    repo.commit("add")?;
    assert_eq!(follower.fetch()?, ["a/kustomization.yml"]);
    assert!(follower.file("a/kustomization.yml").contains("more than one kustomization file"));
    Ok(())
}

#[test]
fn following_random_commits_gives_what_a_fresh_read_gives() -> Result<()> {
    let (repo, mut random) = (repo_with(&[("f/keep.txt", "")])?, fastrand::Rng::with_seed(7));
    let (origin, flags) = (text(&repo.path()), ["--path=f", "--exclude=y.yaml"]);
    let mut follower = Follower::new(&origin, &flags)?;
    for step in 0..250 {
        let folder = random.choice(["f/a", "f/a/b", "f/c", "f/.h", "out"]).unwrap();
        let name = random.choice(["x.yaml", "x.yaml", "y.yaml", "z.json", "kustomization.yaml"]).unwrap();
        let path = format!("{folder}/{name}");
        let lists = ["resources: [x.yaml]", "resources: [b, z.json]", "resources: [../../out/x.yaml, ../c]"];
        match random.u8(..10) {
            0 => drop(repo.remove(folder)),
            1..4 => drop(repo.remove(&path)),
            _ if name.starts_with('k') => write(&repo, &path, random.choice(lists).unwrap())?,
            4 => write(&repo, &path, "-> ../../out/z.json")?,
            _ => write(&repo, &path, &format!("step: {step}"))?,
        }
        repo.commit("step")?;
        let fresh = follow_like_a_fresh_read(&mut follower, &origin, &flags, step)?;
        assert_eq!(readable(&follower.files) == follower.files, readable(&fresh) == fresh, "step {step}");
    }
    Ok(())
}

//! What every command has in common.

use std::process::Stdio;

use anyhow::Result;

use crate::support::*;

#[test]
fn wrong_usage_exits_1_because_2_means_changes() -> Result<()> {
    let wrong: [&[&str]; 6] = [
        &[],
        &["nonsense"],
        &["crds", "-o", "xml"],
        &["approve", "edge-1"],
        &["suspend"],
        &["suspend", "--all", "--for", "0s"],
    ];
    for arguments in wrong {
        let output = plumbline().run(arguments)?;
        assert_eq!((output.code, output.stdout.as_str()), (Some(1), ""), "{arguments:?}");
        assert!(output.stderr.contains("--help"), "{}", output.stderr);
    }
    assert!(plumbline().run(&["--version"])?.success()?.stdout.starts_with("plumbline "));
    assert!(plumbline().run(&["approve", "--help"])?.success()?.stdout.contains("--now"));
    Ok(())
}

#[test]
fn a_closed_pipe_is_no_error_but_a_full_disk_is() -> Result<()> {
    let (reader, writer) = std::io::pipe()?;
    drop(reader);
    let closed = plumbline().command()?.args(["completions", "zsh"]).stdout(writer).stderr(Stdio::piped()).output()?;
    assert_eq!((closed.status.code(), closed.stderr.as_slice()), (Some(0), &b""[..]));
    if cfg!(target_os = "linux") {
        let full = plumbline().command()?.arg("crds").stdout(std::fs::File::create("/dev/full")?).output()?;
        assert_eq!(full.status.code(), Some(1));
    }
    Ok(())
}

#[test]
fn a_wrong_setting_stops_the_start_with_its_name() -> Result<()> {
    let output = plumbline().env("PLUMBLINE_LOG_FORMAT", "xml").run(&["crds"])?;
    assert!(output.code == Some(1) && output.stderr.contains("PLUMBLINE_LOG_FORMAT"), "{output:?}");
    plumbline().env("PLUMBLINE_LOG_FORMAT", "xml").run(&["--log-format", "text", "crds"])?.success()?;

    let folder = Scratch::new()?;
    let file = folder.write("settings.yaml", "log-format: json\ninstanse: a\n")?;
    let output = plumbline().run(&["--config", &file.to_string_lossy(), "crds"])?;
    assert!(
        output.code == Some(1) && output.stderr.contains("instanse is no setting (did you mean instance?)"),
        "{output:?}"
    );
    Ok(())
}

#[test]
fn a_broken_kubeconfig_is_named_and_not_quoted() -> Result<()> {
    let folder = Scratch::new()?;
    let file = folder.write("kubeconfig", "users:\n- name: a\n  user: {token: s3cr3t-marker\n]")?;
    let output = plumbline().kubeconfig(&file).run(&["status", "--log-format", "json"])?;
    let line: serde_json::Value = serde_json::from_str(&output.stderr)?;
    assert_eq!((output.code, line["level"].as_str()), (Some(1), Some("ERROR")));
    assert!(output.stderr.contains(&*file.to_string_lossy()) && !output.stderr.contains("s3cr3t"), "{output:?}");
    Ok(())
}

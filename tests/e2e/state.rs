//! An app's state: through crashes, versions, machines and firmware.

use std::fs::{self, File};
use std::process::Command;

use crate::support::*;

#[test]
fn it_survives_a_new_package_a_new_version_and_another_machine() {
    let sandbox = Sandbox::up("--machines 2").with_app();
    assert_eq!(sandbox.count("v1.pkg", "state").ok().text(), "1");
    sandbox.pack(&PROBE, "again.pkg", "--app app.key --for machine-2/card.toml");
    let elsewhere = sandbox.run("run again.pkg --host machine-2 --state state::/state -- count");
    assert_eq!(elsewhere.ok().text(), "2");
    let old = sandbox.snapshot("state");
    assert_eq!(old.len(), 1 + 5, "the root, and no block that is not in use");

    // Version 2 only reads it, and no file that version 1 has a key for is left.
    sandbox.pack(&TOOL, "v2.pkg", "--app app.key --app-version 2");
    let read = sandbox.run("run v2.pkg --host machine-1 --state state::/state -- cat /state/other");
    assert_eq!(read.ok().0.stdout, [2; 10]);
    assert!(sandbox.snapshot("state").iter().all(|file| !old.contains(file)));
    sandbox.count("v1.pkg", "state").fails(3, "from version 2");

    // What the host can do.
    sandbox.restore("state", &old);
    assert_eq!(sandbox.count("v1.pkg", "state").ok().text(), "3");
}

#[test]
fn a_wasi_program_s_writes_last_from_a_sync_a_rename_or_its_end() {
    let sandbox = Sandbox::up("").with_app();
    sandbox.pack(&TOOL, "tool.pkg", "--app app.key --dir data::/data");
    let run = |words: &str| {
        sandbox.run(&format!("run tool.pkg --host machine-1 --state state::/state -- {words}"))
    };
    for how in ["sync", "nothing", "open", "rename"] {
        assert_eq!(run(&format!("write-and-abort /state/log {how}")).status, 1);
    }
    run("append /state/log").ok();
    assert_eq!(run("cat /state/log").ok().text(), "sorand more\n");
    assert!(sandbox.files("state").iter().all(|(_, bytes)| !contains(bytes, b"and more")));
    let moved = run("change /state/log /data/log").ok();
    assert_eq!(moved.text(), "Success\nCross-device link\nCross-device link\nSuccess\n");
    assert_eq!(run("list /state").ok().text(), "");
}

#[test]
fn a_folder_that_is_in_use_or_holds_other_files_is_refused() {
    let sandbox = Sandbox::up("").with_app();
    sandbox.count("v1.pkg", "data").fails(2, "other files");
    sandbox.count("v1.pkg", "state").ok();
    let folder = File::open(sandbox.dir.join("state")).unwrap();
    folder.lock().unwrap();
    sandbox.count("v1.pkg", "state").fails(4, "another program");
}

#[test]
fn a_full_or_read_only_disk_fails_the_commit_and_keeps_the_last() {
    let Some(mut disk) = SmallDisk::new() else { return };
    let sandbox = Sandbox::up("").with_app();
    sandbox.count("v1.pkg", "state").ok();
    disk.take(&sandbox.dir.join("state"));
    let mut count = 1;
    disk.with_each_fault(
        |words| drop(sandbox.count("v1.pkg", "state").fails(4, words)),
        || {
            count += 1;
            assert_eq!(sandbox.count("v1.pkg", "state").ok().text(), count.to_string());
        },
    );
}

/// strace sends SIGKILL as the thread enters its nth call of one kind, for each n that there is.
#[test]
fn a_kill_at_any_write_of_a_commit_loses_no_commit() {
    let sandbox = Sandbox::up("").with_app();
    let mut outcomes = Vec::new();
    for before in [0, 1] {
        for call in ["write", "fdatasync", "fsync", "linkat", "/^rename", "/^unlink"] {
            for turn in 1.. {
                let _ = fs::remove_dir_all(sandbox.dir.join("state"));
                (0..before).for_each(|_| drop(sandbox.count("v1.pkg", "state").ok()));
                let mut strace = Command::new("strace");
                strace.current_dir(&sandbox.dir).args(["-f", "-o", "/dev/null", "-e"]);
                strace.arg(format!("inject={call}:signal=KILL:when={turn}"));
                strace.arg(env!("CARGO_BIN_EXE_bellerophon"));
                let run = "run v1.pkg --host machine-1 --state state::/state -- count";
                let killed = strace.args(run.split(' ')).output().unwrap();
                // The probe itself checks that its files are of one commit.
                let next: u8 = sandbox.count("v1.pkg", "state").ok().text().parse().unwrap();
                let least = before + 1 + u8::from(!killed.stdout.is_empty());
                assert!((least..=before + 2).contains(&next), "{call} {turn}: {next}");
                assert_eq!(
                    sandbox
                        .files("state")
                        .iter()
                        .filter(|(it, _)| it.file_name().unwrap().len() == 64)
                        .count(),
                    5
                );
                if killed.status.success() {
                    break;
                }
                assert_eq!(
                    killed.status.code(),
                    None,
                    "{}",
                    String::from_utf8_lossy(&killed.stderr)
                );
                outcomes.push(next - before);
            }
        }
    }
    let kept = outcomes.iter().filter(|it| **it == 2).count();
    println!("{} kills, {kept} of them after the commit", outcomes.len());
    assert!(kept >= 5 && outcomes.len() - kept >= 20);
}

//! Packs real folders, and reads them back as a program would.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use bellerophon_encryptor::{Files, FilesError};
use failure::{Code, Coded};
use tempfile::tempdir;
use tree::{At, Packed, Tree, View};

fn refusal(dir: &Path, guest: &str) -> Option<Code> {
    Files::default().add_dir(dir, guest).err().map(|error| error.code())
}

#[test]
fn a_folder_reads_back_with_its_links_times_and_any_names() {
    let dir = tempdir().unwrap();
    let path = |name: &[u8]| dir.path().join(OsStr::from_bytes(name));
    fs::create_dir_all(path(b"z/empty")).unwrap();
    fs::write(path(b"\xff"), "odd").unwrap();
    fs::write(path(b"a"), "text").unwrap();
    File::open(path(b"a")).unwrap().set_modified(UNIX_EPOCH + Duration::new(5, 6)).unwrap();
    symlink("../a", path(b"z/link")).unwrap();
    symlink("nothing", path(b"dangling")).unwrap();

    let mut files = Files::default();
    assert!(files.is_empty() && files.encode().unwrap().is_empty());
    files.add_dir(dir.path(), ".").unwrap();
    files.add_dir(&path(b"z/empty"), "./data//in/").unwrap();
    [b"1", b"2"].into_iter().for_each(|value| files.set_variable(b"N", value).unwrap());
    let bytes = files.encode().unwrap();
    assert_eq!((bytes.capacity(), files.entries()), (bytes.len(), 6));

    let packed = Packed::parse(&bytes).unwrap();
    assert!(packed.variables().eq([(&b"N"[..], &b"2"[..])]));
    let (view, tree) = (View::new(&packed), Tree::new(&packed, 0));
    assert_eq!(view.list(b"/").unwrap(), [&b"a"[..], b"dangling", b"z", b"\xff"]);
    assert_eq!(
        [view.read(b"/z/link").unwrap(), view.read(b"\xff").unwrap()],
        [&b"text"[..], b"odd"]
    );
    let &[(b"/", root), (b"/data/in", _)] = tree.mounts() else { panic!("other mounts") };
    assert_eq!(
        tree.stat(tree.find(At(root, b"a"), true).unwrap()).unwrap().modified,
        5_000_000_006
    );
}

#[test]
fn a_link_that_leads_out_is_refused_however_it_does() {
    for (target, leaves) in
        [("/a", true), ("..", true), ("../a", true), ("here/..", true), ("deep/../..", false)]
    {
        let dir = tempdir().unwrap();
        fs::create_dir_all(dir.path().join("a/b")).unwrap();
        for (name, target) in [("here", "."), ("deep", "a/b"), ("link", target)] {
            symlink(target, dir.path().join(name)).unwrap();
        }
        assert_eq!(refusal(dir.path(), "/"), leaves.then_some(Code::BadPath), "{target}");
    }
}

#[test]
fn what_no_program_could_use_is_refused() {
    let dir = tempdir().unwrap();
    for guest in ["", "/a/../b", "..", "a\0", &"n".repeat(256)] {
        assert_eq!(refusal(dir.path(), guest), Some(Code::Usage), "{guest:?}");
    }
    let mut files = Files::default();
    files.add_dir(dir.path(), "/data").unwrap();
    assert!(matches!(files.add_dir(dir.path(), "data/"), Err(FilesError::GuestPathTaken(_))));
    for (name, value) in [("", "secret"), ("A=secret", ""), ("A", "secret\0")] {
        let error = files.set_variable(name.as_bytes(), value.as_bytes()).unwrap_err();
        assert!(!format!("{error} {error:?}").contains("secret") && error.code() == Code::Usage);
    }
    let path = dir.path().join("it");
    assert_eq!(refusal(&path, "/"), Some(Code::BadPath));
    let _socket = UnixListener::bind(&path).unwrap();
    assert!(matches!(files.add_dir(&path, "/"), Err(FilesError::NotAFolder(_))));
    assert!(matches!(files.add_dir(dir.path(), "/"), Err(FilesError::Special(_))));
}

#[test]
fn limits_are_checked_before_any_file_is_read() {
    let dir = tempdir().unwrap();
    for (depth, code) in [(64, None), (65, Some(Code::TooLarge))] {
        fs::create_dir_all(dir.path().join("d/".repeat(depth))).unwrap();
        assert_eq!(refusal(dir.path(), "/"), code);
    }
    let (dir, mut files) = (tempdir().unwrap(), Files::default());
    assert_eq!(
        (0..99).take_while(|n| files.add_dir(dir.path(), &n.to_string()).is_ok()).count(),
        64
    );
    let set = |n: &i32| files.set_variable(n.to_string().as_bytes(), b"").is_ok();
    assert_eq!((0..2000).take_while(set).count(), 1024);

    File::create(dir.path().join("sparse")).unwrap().set_len(1 << 29).unwrap();
    let mut files = Files::default();
    files.add_dir(dir.path(), "/once").unwrap();
    assert!(matches!(files.add_dir(dir.path(), "/twice"), Err(FilesError::TooLarge)));
}

#[test]
fn a_file_that_changes_or_becomes_a_link_after_it_was_listed_is_not_packed() {
    let changes: [fn(&Path); 3] = [
        |path| fs::write(path, "longer").unwrap(),
        |path| fs::write(path, "cut").unwrap(),
        |path| fs::remove_file(path).and_then(|()| symlink("../outside", path)).unwrap(),
    ];
    for change in changes {
        let (dir, mut files) = (tempdir().unwrap(), Files::default());
        fs::create_dir(dir.path().join("in")).unwrap();
        fs::write(dir.path().join("outside"), "mine").unwrap();
        fs::write(dir.path().join("in/file"), "text").unwrap();
        files.add_dir(&dir.path().join("in"), "/").unwrap();
        change(&dir.path().join("in/file"));
        assert!(matches!(files.encode(), Err(FilesError::Changed(_))));
    }
}

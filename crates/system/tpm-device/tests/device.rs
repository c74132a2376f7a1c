//! The connection against swtpm, and against sockets that misbehave.

use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};

use bellerophon_tpm_device::swtpm::{SOCKET, Swtpm};
use bellerophon_tpm_device::{Device, with_short_path};
use tempfile::TempDir;
use tpm::Transport;

/// TPM2_GetRandom, for eight bytes.
const COMMAND: [u8; 12] = [0x80, 0x01, 0, 0, 0, 12, 0, 0, 0x01, 0x7b, 0, 8];

fn assert_works(device: &mut Device) {
    assert_eq!(device.exchange(&COMMAND).unwrap()[2..12], [0, 0, 0, 20, 0, 0, 0, 0, 0, 8]);
}

#[test]
fn a_device_waits_for_its_tpm_and_follows_a_restart() {
    let folder = TempDir::new().unwrap();
    let mut device = Device::new(folder.path().join(SOCKET));
    let absent = device.exchange(&COMMAND).unwrap_err();
    assert_eq!(absent.kind(), ErrorKind::NotFound);
    assert!(absent.to_string().contains("no TPM is there"), "{absent}");

    let swtpm = Swtpm::start(folder.path()).unwrap();
    assert_works(&mut device);
    drop(swtpm);
    assert!(device.exchange(&COMMAND).unwrap_err().to_string().contains("hung up"));
    assert_eq!(device.exchange(&COMMAND).unwrap_err().kind(), ErrorKind::ConnectionRefused);

    let _swtpm = Swtpm::start(folder.path()).unwrap();
    assert_works(&mut device);
}

#[test]
fn folders_may_be_deep_and_oddly_named() {
    let folder = TempDir::new().unwrap();
    let deep = folder.path().join("a, b=c ".repeat(30));
    let swtpm = Swtpm::start(&deep).unwrap();
    assert_works(&mut swtpm.device());

    let socket = deep.join("other.sock");
    let _listener = with_short_path(&socket, |path| UnixListener::bind(path)).unwrap();
    assert!(socket.exists());
    with_short_path(&socket, |path| UnixStream::connect(path)).unwrap();
}

#[test]
fn swtpm_failing_to_start_is_reported() {
    let folder = TempDir::new().unwrap();
    std::fs::create_dir(folder.path().join(SOCKET)).unwrap();
    let message = Swtpm::start(folder.path()).unwrap_err().to_string();
    assert!(message.contains("swtpm stopped"), "{message}");
}

#[test]
fn an_ordinary_file_is_left_alone() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("file");
    std::fs::write(&path, "text").unwrap();
    let error = Device::new(path.clone()).exchange(&COMMAND).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert_eq!(std::fs::read(path).unwrap(), b"text");
}

#[test]
fn a_device_that_is_no_tpm_fails() {
    let error = Device::new("/dev/null".into()).exchange(&COMMAND).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnexpectedEof);
}

#[test]
fn only_whole_commands_are_passed_on() {
    let folder = TempDir::new().unwrap();
    let swtpm = Swtpm::start(folder.path()).unwrap();
    let mut device = swtpm.device();
    let mut huge = vec![0; 0x2000];
    huge[4] = 0x20;
    for command in [&[], &COMMAND[..11], &COMMAND.repeat(2), &huge] {
        assert_eq!(device.exchange(command).unwrap_err().kind(), ErrorKind::InvalidInput);
    }
    assert_works(&mut device);
}

#[test]
fn replies_of_impossible_size_are_refused() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join(SOCKET);
    let listener = UnixListener::bind(&path).unwrap();
    let mut device = Device::new(path);
    let (invalid, cut) = (ErrorKind::InvalidData, ErrorKind::UnexpectedEof);
    for (size, expected) in [(0, invalid), (4097, invalid), (u32::MAX, invalid), (11, cut)] {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (mut stream, _) = listener.accept().unwrap();
                stream.read_exact(&mut [0; COMMAND.len()]).unwrap();
                stream.write_all(&[&[0x80, 1][..], &size.to_be_bytes(), &[0; 4]].concat()).unwrap();
            });
            assert_eq!(device.exchange(&COMMAND).unwrap_err().kind(), expected);
        });
    }
}

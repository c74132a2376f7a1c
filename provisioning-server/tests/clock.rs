//! A clock that anyone can set must not decide which keys real machines get.

use std::path::Path;
use std::sync::Arc;

use bellerophon_provisioning_server::run;
use clock::{Clock, FileClock, SystemClock};
use disk::Document;
use documents::Published;
use failure::{Code, Coded};
use manufacturer::{Folder, Settings};
use protocol::Silicon;

#[test]
fn real_cpus_are_served_only_by_the_system_s_clock() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/samples/1");
    let dir = tempfile::tempdir().unwrap();
    Settings::default().save(&dir.path().join(Settings::FILE)).unwrap();
    let start = |silicon, clock: Arc<dyn Clock>| {
        let mut public = Published::load(&sample.join("manufacturer.toml")).unwrap();
        public.manufacturer.silicon = silicon;
        public.save(&dir.path().join(Folder::PUBLIC_FILE)).unwrap();
        run(dir.path(), clock).unwrap_err().code()
    };
    let settable = Arc::new(FileClock::open(&sample.join("machine-1/clock.toml")).unwrap());
    assert_eq!(start(Silicon::Hardware, settable.clone()), Code::WrongSilicon);

    // These get as far as the keys, which the folder lacks.
    assert_eq!(start(Silicon::Hardware, Arc::new(SystemClock)), Code::BadPath);
    assert_eq!(start(Silicon::Emulated, settable), Code::BadPath);
}

//! Every order of the keystore's steps and of its host's faults, up to a bound.
//!
//! The keystore's own writer, reader and keys are compiled into this test, over a [`storage`] that
//! answers from a script. [`runs`] learns their next step by running them, [`world`] stands for the
//! TPM and the host, and [`explore`] visits every state. [`replay`] holds all that to swtpm.

#[path = "../../src/keys.rs"]
#[expect(dead_code, reason = "the search opens no authenticator")]
mod keys;
#[path = "../../src/reader.rs"]
mod reader;
#[path = "../../src/writer.rs"]
mod writer;

#[path = "../swtpm/issuer.rs"]
#[expect(dead_code, reason = "shared with the other tests")]
mod issuer;
#[path = "../swtpm/machine.rs"]
#[expect(dead_code, reason = "shared with the other tests")]
mod machine;

mod explore;
mod job;
mod replay;
mod runs;
mod storage;
mod world;

use bellerophon_keystore::SealKey;

use explore::Search;
use keys::Keys;
use machine::Machine;
use reader::Reader;
use world::{Bound, Violation};
use writer::Writer;

/// A host that does as it is asked, but whose calls fail and whose power goes.
const HONEST: Bound = Bound { at_once: 1, writers: 3, readers: 0, tricks: None, keeps_keys: true };
/// A host that also keeps and shows any file, and has a number of other tricks.
const HOSTILE: Bound =
    Bound { at_once: 2, writers: 2, readers: 0, tricks: Some(1), keeps_keys: false };

/// Prints what was tried, or fails with a history that breaks a promise.
fn assert_holds(bound: Bound) {
    let mut search = Search::new(bound);
    match search.everything() {
        Ok(counts) => println!("{bound:?}: {counts}"),
        Err((violation, history)) => {
            println!("{}", search.narrate(&history));
            replay::assert_agrees(&Machine::new(), &mut search, &history);
            panic!("{violation:?} within {bound:?}, and swtpm agrees");
        }
    }
}

/// Replays random histories. swtpm holds three sessions, so a reader and a held write take turns.
fn assert_swtpm_agrees(histories: usize) {
    let (machine, mut rng) = (Machine::new(), fastrand::Rng::with_seed(1));
    let hostile = Bound { writers: 4, tricks: Some(3), ..HOSTILE };
    for bound in
        [Bound { readers: 1, ..HONEST }, hostile, Bound { readers: 1, tricks: Some(0), ..hostile }]
    {
        let mut search = Search::new(bound);
        for _ in 0..histories / 3 {
            let history = search.random_history(&mut rng);
            replay::assert_agrees(&machine, &mut search, &history);
        }
    }
    println!("swtpm agrees on {histories} histories");
}

#[test]
fn after_a_reported_erasure_no_old_key_opens() {
    assert_holds(HOSTILE);
}

#[test]
fn after_any_crash_of_one_writer_the_live_keys_open() {
    assert_holds(HONEST);
}

/// A TPM cannot compare and swap. This is why the daemon runs one writer at a time.
#[test]
fn two_writers_at_once_can_lose_the_keys() {
    let mut search = Search::new(Bound { at_once: 2, writers: 2, ..HONEST });
    let (violation, history) = search.everything().err().unwrap();
    assert_eq!(violation, Violation::KeysAreLost);
    replay::assert_agrees(&Machine::new(), &mut search, &history);
}

#[test]
fn the_model_of_the_tpm_agrees_with_swtpm() {
    assert_swtpm_agrees(15);
}

#[test]
#[ignore = "takes a minute"]
fn search_the_key_storage_to_its_full_bound() {
    assert_holds(Bound { writers: 3, tricks: Some(0), ..HOSTILE });
    assert_holds(Bound { tricks: Some(3), ..HOSTILE });
    assert_holds(Bound { at_once: 1, writers: 4, tricks: Some(2), ..HOSTILE });
    assert_holds(Bound { readers: 1, tricks: Some(0), ..HOSTILE });
    assert_holds(Bound { writers: 8, ..HONEST });
    assert_swtpm_agrees(150);
}

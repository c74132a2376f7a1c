//! Changes that are cut off, at every call to the host.

use std::collections::BTreeSet;

use bellerophon_keystore::Writer;
use protocol::Refusal;

use crate::faults::Cut;
use crate::issuer::{authenticator, us};
use crate::machine::{Disk, Machine, majors, rotate_via, seal};

/// A horizon and the major epochs held, or no keystore.
type State = Option<(u64, Vec<u32>)>;

/// Cuts `change` at each call in turn, and returns the states that a writer then finds.
fn outcomes(setup: fn(&Machine), change: fn(&Machine, &Cut) -> Result<(), Refusal>) -> Vec<State> {
    let machine = Machine::new();
    let reset = || {
        machine.remove_indexes();
        machine.restore(Disk::default());
        machine.take_calls();
        setup(&machine);
        machine.take_writes()
    };
    let setup_writes = reset();
    let lasting = authenticator(&us(), 0, 320);
    let mut states = BTreeSet::new();
    for (at, lands) in (0..).flat_map(|at| [(at, false), (at, true)]) {
        let cut = Cut::new(&machine, at, lands);
        let result = change(&machine, &cut);
        if !cut.happened() {
            result.unwrap();
            break;
        }

        // Two writes make the indexes and two commit the first record. Later pairs replace it.
        let writes = setup_writes + machine.take_writes();
        let both_live = writes > 4 && writes % 2 == 1;
        let before_recovery = read(&machine);
        let state = recover(&machine);
        let expected = if both_live { Err(Refusal::Unsettled) } else { Ok(state.clone()) };
        assert_eq!(before_recovery, expected, "call {at}");

        let untouched = state.is_some() && writes == setup_writes;
        if !untouched {
            assert_eq!(read(&machine), Ok(state.clone()), "call {at}");
            change(&machine, &Cut::new(&machine, usize::MAX, false)).unwrap();
            assert!(machine.keys().unwrap().open(&lasting).is_ok());
            reset();
        }
        states.insert(state);
    }
    states.into_iter().collect()
}

fn read(machine: &Machine) -> Result<State, Refusal> {
    match machine.keys() {
        Err(Refusal::NotProvisioned) => Ok(None),
        keys => keys.map(|keys| Some((keys.horizon().0, majors(&keys)))),
    }
}

fn recover(machine: &Machine) -> State {
    let status = match Writer::open(machine, &seal()) {
        Err(Refusal::NotProvisioned) => return None,
        writer => writer.unwrap().status(),
    };
    Some((status.horizon.0, status.majors.iter().map(|major| major.0).collect()))
}

#[test]
fn a_cut_rotation_leaves_the_old_keys_or_the_new() {
    let states = outcomes(|machine| machine.provision(0, 0), |_, cut| rotate_via(cut, 50));
    assert_eq!(states, [Some((0, vec![0])), Some((50, vec![0]))]);
}

#[test]
fn a_cut_provisioning_never_loses_the_keys_that_were_held() {
    let states = outcomes(
        |machine| machine.provision(0, 0),
        |machine, cut| machine.provision_via(cut, 1, 280),
    );
    assert_eq!(states, [Some((0, vec![0])), Some((280, vec![0])), Some((280, vec![0, 1]))]);
}

#[test]
fn a_cut_first_provisioning_can_be_run_again() {
    let states = outcomes(|_| (), |machine, cut| machine.provision_via(cut, 0, 0));
    assert_eq!(states, [None, Some((0, vec![])), Some((0, vec![0]))]);
}

//! Random operations and faults.

use bellerophon_keystore::{Reader, Writer};
use fastrand::Rng;

use crate::faults::{Cut, Write, deliver, hold};
use crate::issuer::{due, us};
use crate::machine::{Machine, rotate_via, seal};

const STEPS: usize = 120;

/// The server's clock never goes back. The host's may lag it by any amount.
#[test]
fn the_horizon_that_readers_serve_never_goes_back() {
    let mut rng = Rng::with_seed(1);
    let machine = Machine::provisioned();
    let calendar = us().calendar();
    let warm = Reader::new(&machine, seal());
    let (mut disks, mut held, mut parked) = (vec![machine.disk()], None, None);
    let (mut clock, mut reached, mut advances) = (0, 0, 0);

    for step in 0..STEPS {
        clock += rng.u64(..20);
        let major = calendar.schedule.major_at(due(clock)).0;
        let lagging = clock.saturating_sub(rng.u64(..100));
        let cut = Cut::new(&machine, rng.usize(8..24), rng.bool());
        match rng.u8(..12) {
            0 | 1 => drop(rotate_via(&machine, clock)),
            2 => drop(rotate_via(&cut, lagging)),
            3 | 4 => machine.provision(major, clock),
            5 => drop(machine.provision_via(&cut, major, clock)),
            6 | 7 => match held.take() {
                Some(write) => _ = deliver(&machine, write),
                None => {
                    let write = if rng.bool() { Write::Record } else { Write::Zeros };
                    held = hold(&machine, write, clock);
                }
            },
            8 | 9 => match parked.take() {
                Some((writer, horizon)) => drop(Writer::rotate(writer, due(horizon))),
                None => parked = Writer::open(&machine, &seal()).ok().map(|it| (it, clock)),
            },
            10 => machine.restore(disks[rng.usize(..disks.len())].clone()),
            _ => machine.restart_tpm(),
        }
        disks.push(machine.disk());

        let Ok(keys) = (if rng.bool() { warm.current() } else { machine.keys() }) else { continue };
        let horizon = keys.horizon();
        assert!(horizon.0 >= reached, "step {step}: from {reached} back to {}", horizon.0);
        for (major, tree) in keys.trees() {
            assert_eq!(Some(tree.position()), calendar.position(*major, horizon), "step {step}");
        }
        advances += usize::from(horizon.0 > reached);
        reached = horizon.0;
    }
    assert!(advances > STEPS / 5, "the horizon moved only {advances} times");
}

//! Erased keys are gone from this process's memory, not merely out of reach.

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::ptr;

use super::*;

/// Reads this process's memory, whether or not it is in use, into a buffer made beforehand.
struct Peek(File, Vec<u8>);

impl Peek {
    fn new(len: usize) -> Self {
        Self(File::open("/proc/self/mem").unwrap(), vec![0; len])
    }

    /// Whether the bytes at `address` include one limb of `point`.
    fn finds(&mut self, address: usize, point: &G2) -> bool {
        self.0.read_exact_at(&mut self.1, address as u64).unwrap();
        // The allocator writes over the first limbs of what it frees.
        self.1.windows(8).any(|bytes| bytes == point.as_ref()[5].to_ne_bytes())
    }
}

#[test]
fn advancing_wipes_the_heap() {
    let world = World::new(1, 3);
    let (mut tree, mut peek) = (world.tree("a", 0), Peek::new(size_of::<G2>()));
    let root = &tree.nodes[0];
    let secrets = [&*root.a0, &root.b[0]].map(|point| (ptr::from_ref(point).addr(), point.clone()));
    assert!(secrets.iter().all(|(address, point)| peek.finds(*address, point)));
    tree.advance(&world.params, 3).unwrap();
    assert!(!secrets.iter().any(|(address, point)| peek.finds(*address, point)));
}

#[test]
fn advancing_and_opening_wipe_the_stack() {
    const LEN: usize = 128 * 1024;

    /// Runs `f` well below the caller, whose next calls would otherwise cover its traces.
    #[inline(never)]
    fn deep(f: &mut dyn FnMut()) -> usize {
        let padding = black_box([0u8; 16 * 1024]);
        f();
        black_box(&padding).as_ptr().addr() - LEN
    }

    let world = World::new(1, 1);
    let (mut tree, mut peek) = (world.tree("a", 0), Peek::new(LEN));
    let (root, (_, sealed)) = (tree.nodes[0].clone(), world.seal("a", 1));
    let leaf = root.descendant(&world.params.h[1..], 1).unwrap();
    let affine = G2::decode(&*leaf.a0.encode()).unwrap();

    let below = deep(&mut || drop(shared_element(&leaf, &G1::generator(), &G2::generator())));
    assert!(peek.finds(below, &affine), "a bare pairing leaves the key behind");
    let below = deep(&mut || assert!(world.open(&tree, None, 1, &sealed).is_ok()));
    assert!(!peek.finds(below, &affine) && !peek.finds(below, &leaf.a0));

    let below = deep(&mut || tree.advance(&world.params, 1).unwrap());
    for secret in [&*root.a0, &root.b[0], &leaf.a0] {
        assert!(!peek.finds(below, secret));
    }
}

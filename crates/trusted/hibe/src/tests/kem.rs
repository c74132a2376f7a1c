//! The KEM, against a host that may hand the receiver anything.

use subtle::ConstantTimeEq;

use super::*;
use crate::curve::Group;
use crate::fixed_base::G;
use crate::kem::{derive, mask};

/// A sender who picks the seed, and then masks it for whatever the receiver will compute from the
/// points, honest or not. Only the comparison of the points can refuse what it sends.
struct Forger {
    world: World,
    tree: Tree,
    wildcard: Option<usize>,
    honest: Points,
}

impl Forger {
    const SEED: [u8; 32] = [7; 32];

    /// Sends to `letters`, for the receiver `ab`.
    fn new(letters: &str) -> Self {
        let world = World::new(2, 0);
        let (params, prefix) = (&world.params, prefix(letters));
        let (s, _) = derive(params, &prefix, Leaf { height: 0, index: 0 }, &Self::SEED);
        let honest = Points::new(&s, &params.point(&prefix), params.open_bases(&prefix).next());
        let forger = Self { tree: world.tree("ab", 0), wildcard: letters.find('*'), honest, world };
        assert_eq!(forger.send(|_| ()), Ok(()));
        forger
    }

    fn send(&self, change: impl FnOnce(&mut Points)) -> Result<(), Error> {
        let Points { b, c, w } = &self.honest;
        let mut points = Points { b: b.clone(), c: c.clone(), w: w.clone() };
        change(&mut points);
        let c = match (&points.w, self.wildcard) {
            (Some(w), Some(_)) => points.c.plus(&w.times(&named("b").label().unwrap())),
            _ => points.c.clone(),
        };
        let shared = shared_element(&self.tree.nodes[0], &points.b, &c);
        let mut bytes = mask(&Self::SEED, &shared).to_vec();
        points.encode(&mut bytes);
        self.world.open(&self.tree, self.wildcard, 0, &Encapsulation(bytes)).map(drop)
    }
}

fn nudge(point: &mut G2) {
    *point = point.plus(&G2::generator());
}

#[test]
fn opens_at_every_shape() {
    for (slots, height) in [(0, 0), (0, 3), (1, 0), (5, 8), (5, 25), (0, 30)] {
        let (world, letters) = (World::new(slots, height), &"abcde"[..slots]);
        let last = (1 << height) - 1;
        let tree = world.tree(letters, last / 3);
        assert_eq!((tree.height(), tree.position()), (height, last / 3));
        for index in [last / 3, last / 2, last] {
            world.assert_opens(&tree, letters, index);
        }
    }
}

#[test]
fn every_secret_is_fresh() {
    let world = World::new(1, 0);
    let (first, second) = (world.seal("a", 0), world.seal("a", 0));
    assert!(first.0 != second.0 && first.1 != second.1);
}

#[test]
fn another_identity_does_not_open() {
    let world = World::new(3, 2);
    let tree = world.tree("abc", 0);
    for letters in ["xbc", "axc", "abx", "bac", "ab"] {
        assert_eq!(world.open(&tree, None, 1, &world.seal(letters, 1).1), Err(Error::Invalid));
    }
    for index in [0, 2, 3] {
        assert_eq!(world.open(&tree, None, 1, &world.seal("abc", index).1), Err(Error::Invalid));
    }
    let (_, inner) =
        encapsulate(&world.params, &prefix("abc"), Leaf { height: 1, index: 0 }).unwrap();
    assert_eq!(world.open(&tree, None, 0, &inner), Err(Error::Invalid));
}

#[test]
fn impossible_identities_are_refused() {
    let world = World::new(2, 2);
    let seal = |letters, height, index| {
        encapsulate(&world.params, &prefix(letters), Leaf { height, index }).err()
    };
    assert_eq!(seal("ab", 2, 4), Some(Error::NoSuchLeaf));
    assert_eq!(seal("ab", 0, 1), Some(Error::NoSuchLeaf));
    assert_eq!(seal("ab", 3, 0), Some(Error::TooDeep));
    assert_eq!(seal("ab", 255, 0), Some(Error::TooDeep));
    assert_eq!(seal("abcde", 0, 0), Some(Error::TooDeep));
    assert_eq!(seal("**", 2, 0), Some(Error::OpenSlot));
    let (tree, (_, sealed)) = (world.tree("ab", 0), world.seal("ab", 0));
    for index in [4, u32::MAX] {
        assert_eq!(world.open(&tree, None, index, &sealed), Err(Error::NoSuchLeaf));
    }
}

#[test]
fn a_wildcard_opens_for_any_name_in_its_slot_only() {
    let world = World::new(3, 2);
    let tree = world.tree("abc", 1);
    for letters in ["*bc", "a*c", "ab*"] {
        world.assert_opens(&tree, letters, 2);
    }
    let (secret, sealed) = world.seal("a*c", 2);
    for (letters, expected) in [
        ("abc", Ok(secret)),
        ("axc", Ok(secret)),
        ("xbc", Err(Error::Invalid)),
        ("abx", Err(Error::Invalid)),
    ] {
        assert_eq!(world.open(&world.tree(letters, 0), Some(1), 2, &sealed), expected);
    }
    for wildcard in [None, Some(0), Some(2), Some(3), Some(usize::MAX)] {
        assert_eq!(world.open(&tree, wildcard, 2, &sealed), Err(Error::Invalid));
    }
}

#[test]
fn a_wildcard_cannot_be_claimed_or_narrowed() {
    let world = World::new(2, 0);
    let tree = world.tree("ab", 0);
    assert_eq!(world.open(&tree, Some(1), 0, &world.seal("ab", 0).1), Err(Error::Invalid));

    // Folding `W` into `C` gives a sound BBG encapsulation to one name.
    let (_, sealed) = world.seal("a*", 0);
    let Points { b, c, w } = points(&sealed);
    let c = c.plus(&w.unwrap().times(&named("b").label().unwrap()));
    let mut narrowed = sealed.0[..32].to_vec();
    Points { b, c, w: None }.encode(&mut narrowed);
    assert_eq!(world.open(&tree, None, 0, &Encapsulation(narrowed)), Err(Error::Invalid));
}

#[test]
fn any_changed_byte_or_length_is_refused() {
    let world = World::new(2, 1);
    let tree = world.tree("ab", 0);
    for letters in ["ab", "a*"] {
        let (_, Encapsulation(good)) = world.seal(letters, 1);
        let open = |bytes| world.open(&tree, letters.find('*'), 1, &Encapsulation(bytes));
        for at in 0..good.len() {
            let mut changed = good.clone();
            changed[at] ^= 1 << (at % 8);
            assert_eq!(open(changed), Err(Error::Invalid), "byte {at}");
            assert_eq!(open(good[..at].to_vec()), Err(Error::Invalid), "length {at}");
        }
        assert_eq!(open([&good[..], &[0]].concat()), Err(Error::Invalid));
    }
}

#[test]
fn bad_points_are_refused_before_they_meet_the_key() {
    let world = World::new(1, 0);
    let (tree, (_, Encapsulation(good))) = (world.tree("a", 0), world.seal("*", 0));
    for range in [32..128, 128..320, 320..512] {
        for (what, bad) in bad_points(&good[range.clone()]) {
            let mut bytes = good.clone();
            bytes[range.clone()].copy_from_slice(&bad);
            assert!(Points::decode(&bytes[32..]).is_none(), "{what} at {range:?}");
            assert_eq!(world.open(&tree, Some(0), 0, &Encapsulation(bytes)), Err(Error::Invalid));
        }
    }
}

#[test]
fn each_point_is_compared() {
    for forger in [Forger::new("ab"), Forger::new("a*")] {
        assert_eq!(forger.send(|p| p.b = p.b.double()), Err(Error::Invalid));
        assert_eq!(forger.send(|p| nudge(&mut p.c)), Err(Error::Invalid));
    }
    assert_eq!(Forger::new("a*").send(|p| nudge(p.w.as_mut().unwrap())), Err(Error::Invalid));
}

#[test]
fn a_missing_or_extra_wildcard_element_is_refused() {
    let (plain, wild) = (Forger::new("ab"), Forger::new("a*"));
    assert_eq!(plain.send(|p| p.w = Some(G2::generator())), Err(Error::Invalid));
    assert_eq!(wild.send(|p| p.w = None), Err(Error::Invalid));
    let Points { b, c, .. } = &wild.honest;
    assert!(!bool::from(wild.honest.ct_eq(&Points { b: b.clone(), c: c.clone(), w: None })));
}

#[test]
fn rerandomised_points_are_refused() {
    let (forger, t) = (Forger::new("ab"), random::scalar().unwrap());
    let q = forger.world.params.point(&prefix("ab"));
    let result = forger.send(|p| (p.b, p.c) = (p.b.plus(&G.times(&t)), p.c.plus(&q.times(&t))));
    assert_eq!(result, Err(Error::Invalid));
}

#[test]
fn weight_cannot_be_shifted_between_c_and_w() {
    let (forger, name) = (Forger::new("a*"), named("b").label().unwrap());
    let shifted = forger.send(|p| {
        nudge(p.w.as_mut().unwrap());
        p.c = p.c.plus(&G2::generator().times(&name).negated());
    });
    assert_eq!(shifted, Err(Error::Invalid));
    // Finite points whose sum, which is what the pairing sees, is infinity.
    let cancelled = forger.send(|p| p.c = p.w.as_ref().unwrap().times(&name).negated());
    assert_eq!(cancelled, Err(Error::Invalid));
}

#[test]
fn coins_and_secret_depend_on_every_input() {
    let (ours, theirs) = (World::new(2, 2).params, World::new(2, 2).params);
    let outputs = [
        (&ours, "ab", 2, 1, 0),
        (&theirs, "ab", 2, 1, 0),
        (&ours, "ax", 2, 1, 0),
        (&ours, "a*", 2, 1, 0),
        (&ours, "*a", 2, 1, 0),
        (&ours, "a", 2, 1, 0),
        (&ours, "ab", 1, 1, 0),
        (&ours, "ab", 2, 0, 0),
        (&ours, "ab", 2, 1, 1),
    ]
    .map(|(params, letters, height, index, seed)| {
        let (s, secret) = derive(params, &prefix(letters), Leaf { height, index }, &[seed; 32]);
        [*s, *secret.expose()]
    });
    let distinct: std::collections::HashSet<_> = outputs.as_flattened().iter().collect();
    assert_eq!(distinct.len(), 2 * outputs.len());
}

//! A thief who takes the whole tree, and ignores its rules, still cannot open an earlier leaf.

use super::*;
use crate::curve::Group;

const HEIGHT: u8 = 3;
const LEAVES: u32 = 1 << HEIGHT;

/// A plain BBG encapsulation to one leaf under the prefix `a`.
struct Target {
    points: Points,
    shared: Gt,
}

impl Target {
    fn all(world: &World) -> Vec<Self> {
        let root = world.key("a").node;
        let target = |index| {
            let points = points(&world.seal("a", index).1);
            let key = root.descendant(&world.params.h[1..], index).unwrap();
            Self { shared: shared_element(&key, &points.b, &points.c), points }
        };
        (0..LEAVES).map(target).collect()
    }

    fn opens_with(&self, key: &Node) -> bool {
        shared_element(key, &self.points.b, &self.points.c).encode() == self.shared.encode()
    }
}

/// The leaves that `nodes` open, used as they are or taken down towards the leaf.
fn stolen(world: &World, nodes: &[Node], targets: &[Target]) -> Vec<u32> {
    let h = &world.params.h;
    let opens = |node: &Node, index: u32| {
        let derived = node.descendant(&h[h.len() - node.b.len()..], index).unwrap();
        [node, &derived].iter().any(|key| targets[index as usize].opens_with(key))
    };
    (0..LEAVES).filter(|&index| nodes.iter().any(|node| opens(node, index))).collect()
}

/// The parent of `right`, if `other` has the same `r` and is under its left sibling along `path`.
fn recombine(right: &Node, other: &Node, path: u32) -> Node {
    let between = &right.b[..right.b.len() - other.b.len()];
    let mirrored = identity::descend(&right.a0, between, path);
    let top = mirrored.plus(&other.a0.negated());
    let a0 = Box::new(right.a0.plus(&top.double().negated()));
    Node { a0, b: [&[top], &right.b[..]].concat(), ..right.clone() }
}

#[test]
fn each_jump_erases_the_past_and_keeps_the_future() {
    let world = World::new(1, HEIGHT);
    let targets = Target::all(&world);
    let sealed: Vec<_> = (0..LEAVES).map(|index| world.seal("a", index)).collect();
    let mut stepped = world.tree("a", 0);
    for from in 0..LEAVES {
        stepped.advance(&world.params, from).unwrap();
        for to in from..=LEAVES {
            let mut tree = stepped.clone();
            tree.advance(&world.params, to).unwrap();
            assert_eq!(stolen(&world, &tree.nodes, &targets), Vec::from_iter(to..LEAVES));
            for (index, (secret, sealed)) in (0..).zip(&sealed) {
                let expected = if index < to { Err(Error::Erased) } else { Ok(*secret) };
                assert_eq!(world.open(&tree, None, index, sealed), expected);
            }
        }
    }
}

#[test]
fn random_jumps_in_taller_trees_keep_just_the_future() {
    let mut rng = fastrand::Rng::with_seed(1);
    for height in [5, 8, 13, 25] {
        let (world, leaves) = (World::new(1, height), 1u32 << height);
        let (mut tree, mut position) = (world.tree("a", 0), 0);
        while position < leaves - 1 {
            // Long jumps and short ones.
            let reach = (leaves - 1 - position) >> rng.u8(..4).pow(2);
            position += rng.u32(1..=reach.max(1));
            tree.advance(&world.params, position).unwrap();
            tree = from_bytes(&to_bytes(&tree)).unwrap();
            for future in [position, rng.u32(position..leaves)] {
                world.assert_opens(&tree, "a", future);
            }
            let (past, h) = (rng.u32(..position), &world.params.h);
            let points = points(&world.seal("a", past).1);
            let shared = |node: &Node| {
                let key = node.descendant(&h[h.len() - node.b.len()..], past).unwrap();
                shared_element(&key, &points.b, &points.c).encode()
            };
            let right = shared(&world.key("a").node);
            assert!(tree.nodes.iter().all(|node| shared(node) != right), "{past} at {position}");
            position += (leaves - 1 - position) / 2;
        }
    }
}

#[test]
fn nodes_that_share_randomness_would_give_back_the_past() {
    let world = World::new(1, HEIGHT);
    let (root, h) = (world.key("a").node, &world.params.h);
    let (right, leaf) = (root.descendant(&h[1..2], 1), root.descendant(&h[1..], 3));
    let parent = recombine(&right.unwrap(), &leaf.unwrap(), 3);
    assert_eq!(stolen(&world, &[parent], &Target::all(&world)), Vec::from_iter(0..LEAVES));
}

#[test]
fn held_nodes_do_not_recombine() {
    let world = World::new(1, HEIGHT);
    let (targets, mut stepped) = (Target::all(&world), world.tree("a", 0));
    for position in 1..LEAVES {
        stepped.advance(&world.params, position).unwrap();
        for nodes in [&stepped.nodes, &world.tree("a", position).nodes] {
            for (i, right) in nodes.iter().enumerate() {
                for other in &nodes[i + 1..] {
                    let paths = 0..1 << (right.b.len() - other.b.len());
                    let parents: Vec<_> = paths.map(|path| recombine(right, other, path)).collect();
                    assert!(stolen(&world, &parents, &targets).iter().all(|&i| i >= position));
                    assert_ne!(right.a1.encode(), other.a1.encode());
                }
            }
        }
    }
}

#[test]
fn a_left_child_is_not_its_parent() {
    let world = World::new(1, 1);
    let parent = world.key("a").node;
    let (_, sealed) =
        encapsulate(&world.params, &prefix("a"), Leaf { height: 0, index: 0 }).unwrap();
    let points = points(&sealed);
    let target = Target { shared: shared_element(&parent, &points.b, &points.c), points };
    for path in [0, 1] {
        assert!(!target.opens_with(&parent.descendant(&world.params.h[1..], path).unwrap()));
    }
}

#[test]
fn a_tree_never_moves_back() {
    let world = World::new(1, HEIGHT);
    let mut tree = world.tree("a", 5);
    let before = to_bytes(&tree);
    for position in [0, 4, 5] {
        tree.advance(&world.params, position).unwrap();
        assert_eq!(to_bytes(&tree), before);
    }
}

#[test]
fn a_tree_past_its_end_is_empty() {
    let world = World::new(1, HEIGHT);
    for position in [LEAVES, LEAVES + 1, u32::MAX] {
        let tree = world.tree("a", position);
        assert_eq!((tree.position(), tree.nodes.len()), (position, 0));
        assert_eq!(world.open(&tree, None, 7, &world.seal("a", 7).1), Err(Error::Erased));
    }
}

#[test]
fn a_tree_descends_only_as_far_as_it_must() {
    let world = World::new(1, HEIGHT);
    let heights = |at| Vec::from_iter(world.tree("a", at).nodes.iter().map(|node| node.b.len()));
    assert_eq!([0, 1, 2, 4].map(heights), [vec![3], vec![2, 1, 0], vec![2, 1], vec![2]]);
}

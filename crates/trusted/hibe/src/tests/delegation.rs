//! Issuing and delegating keys.

use super::*;

#[test]
fn a_delegate_fills_open_slots() {
    let world = World::new(4, 2);
    let server = world.key("a*c*");
    let half = server.delegate(&world.params, &prefix("a*cd"), 2).unwrap();
    for key in [server, half] {
        let key = key.delegate(&world.params, &prefix("abcd"), 2).unwrap();
        let tree = Tree::new(&world.params, key, 1).unwrap();
        world.assert_opens(&tree, "abcd", 1);
        world.assert_opens(&tree, "abcd", 2);
    }
}

#[test]
fn a_delegate_extends_the_prefix_and_drops_levels() {
    let world = World { height: 1, ..World::new(6, 0) };
    let root = world.master.key(&world.params, &[], 5).unwrap();
    let open = root.delegate(&world.params, &prefix("a*"), 2).unwrap();
    assert_eq!(open.node.b.len(), 3);
    let key = open.delegate(&world.params, &prefix("abc"), 1).unwrap();
    world.assert_opens(&Tree::new(&world.params, key, 0).unwrap(), "abc", 1);
}

#[test]
fn a_key_is_never_widened() {
    let world = World::new(4, 1);
    let key = world.key("a*c");
    let delegate = |letters, spare| key.delegate(&world.params, &prefix(letters), spare).err();
    for letters in ["xbc", "abx", "*bc", "ab*", "ab", ""] {
        assert_eq!(delegate(letters, 0), Some(Error::NotDelegable), "{letters}");
    }
    for (letters, spare) in [("abc", 2), ("abcd", 1), ("abcde", 0), ("abc", usize::MAX)] {
        assert_eq!(delegate(letters, spare), Some(Error::TooDeep), "{letters}");
    }
}

#[test]
fn keys_share_no_randomness() {
    let world = World::new(1, 1);
    let key = world.key("*");
    let copy = key.delegate(&world.params, &prefix("*"), 1).unwrap();
    for other in [copy, world.key("*")] {
        assert_ne!(key.node.a0.encode(), other.node.a0.encode());
        assert_ne!(key.node.a1.encode(), other.node.a1.encode());
        assert!(key.node.b.iter().zip(&other.node.b).all(|(x, y)| x.encode() != y.encode()));
    }
}

#[test]
fn depth_is_limited() {
    assert_eq!(setup(MAX_DEPTH + 1).err(), Some(Error::TooDeep));
    let World { params, master, .. } = World::new(2, 0);
    for (letters, spare) in [("abc", 0), ("ab", 1), ("", 3), ("a", usize::MAX)] {
        assert_eq!(master.key(&params, &prefix(letters), spare).err(), Some(Error::TooDeep));
    }
}

#[test]
fn a_tree_needs_a_whole_name() {
    let world = World::new(2, 1);
    assert_eq!(Tree::new(&world.params, world.key("a*"), 0).err(), Some(Error::OpenSlot));
}

#[test]
fn other_parameters_are_refused() {
    let (world, other) = (World::new(1, 2), World::new(1, 2));
    assert!(world.master.matches(&world.params));
    assert!(!world.master.matches(&other.params));
    assert_ne!(world.params, other.params);

    let mut tree = world.tree("a", 0);
    let errors = [
        world.key("a").delegate(&other.params, &prefix("a"), 0).err(),
        Tree::new(&other.params, world.key("a"), 0).err(),
        tree.advance(&other.params, 1).err(),
        other.open(&tree, None, 0, &other.seal("a", 0).1).err(),
    ];
    assert_eq!(errors, [Some(Error::WrongParams); 4]);
}

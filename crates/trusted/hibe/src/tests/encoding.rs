//! Parsing: what is written is read back, and nothing else is.

use super::*;

#[test]
fn everything_survives_postcard() {
    let world = World::new(2, 3);
    assert_eq!(to_bytes(&world.params), to_bytes(&world.params.to_bytes()));
    let params: Params = from_bytes(&to_bytes(&world.params)).unwrap();
    assert_eq!((&params, params.depth()), (&world.params, 5));
    let master: MasterKey = from_bytes(&to_bytes(&world.master)).unwrap();
    let key: Key = from_bytes(&to_bytes(&master.key(&params, &prefix("a*"), 3).unwrap())).unwrap();
    let mut tree = Tree::new(&params, key.delegate(&params, &prefix("ab"), 3).unwrap(), 0).unwrap();
    let (secret, sealed) = world.seal("a*", 7);
    let sealed = from_bytes(&to_bytes(&sealed)).unwrap();
    for position in 0..10 {
        tree.advance(&params, position).unwrap();
        tree = from_bytes(&to_bytes(&tree)).unwrap();
        let expected = if position < 8 { Ok(secret) } else { Err(Error::Erased) };
        assert_eq!(world.open(&tree, Some(1), 7, &sealed), expected);
    }
}

#[test]
fn parameters_refuse_a_bad_point_anywhere() {
    let good = World::new(2, 0).params.to_bytes();
    for range in [0..96, 96..288, 288..480, 480..672, 672..864] {
        for (what, bad) in bad_points(&good[range.clone()]) {
            let mut bytes = good.clone();
            bytes[range.clone()].copy_from_slice(&bad);
            assert_eq!(Params::from_bytes(&bytes), Err(Error::Malformed), "{what} at {range:?}");
        }
    }
}

#[test]
fn parameters_refuse_a_wrong_length() {
    let good = World::new(MAX_DEPTH, 0).params.to_bytes();
    assert_eq!(Params::from_bytes(&good).unwrap().depth(), MAX_DEPTH);
    for len in [0, 95, 96, 288, 479, 481, good.len() - 1] {
        assert_eq!(Params::from_bytes(&good[..len]), Err(Error::Malformed), "{len}");
    }
    let deeper = [&good[..], &good[96..288]].concat();
    assert_eq!(Params::from_bytes(&deeper), Err(Error::Malformed));
}

#[test]
fn a_master_key_must_be_a_good_point() {
    for (what, bad) in bad_points(&*World::new(0, 0).master.0.encode()) {
        assert!(from_bytes::<MasterKey>(&to_bytes(&bad)).is_none(), "{what}");
    }
}

#[test]
fn a_label_must_be_a_scalar() {
    assert!(from_bytes::<Label>(&[1; 32]).is_some());
    assert!(from_bytes::<Label>(&[0; 32]).is_none());
    assert!(from_bytes::<Label>(&[0xff; 32]).is_none());
}

#[test]
fn lists_are_bounded() {
    assert!(from_bytes::<Encapsulation>(&to_bytes(&vec![0u8; 512])).is_some());
    assert!(from_bytes::<Encapsulation>(&to_bytes(&vec![0u8; 513])).is_none());

    let world = World::new(1, 1);
    let (mut long, mut deep) = (world.key("a"), world.key("a"));
    long.prefix = vec![Slot::Any; MAX_DEPTH + 1];
    deep.node.b = vec![G2::generator(); MAX_DEPTH + 1];
    assert!(from_bytes::<Key>(&to_bytes(&long)).is_none());
    assert!(from_bytes::<Key>(&to_bytes(&deep)).is_none());
}

#[test]
fn a_tree_must_have_the_shape_of_its_position() {
    let world = World::new(1, 3);
    let (digest, nodes) = (world.params.digest(), world.tree("a", 3).nodes);
    let parse = |letters, height: u8, position: u32, nodes: &[Node]| {
        from_bytes::<Tree>(&to_bytes(&(digest, prefix(letters), height, position, nodes)))
    };
    assert!(parse("a", 3, 3, &nodes).is_some());
    assert!(parse("*", 3, 3, &nodes).is_none());
    assert!(parse("a", 3, 3, &nodes[..1]).is_none());
    assert!(parse("a", 3, 3, &[nodes[1].clone(), nodes[0].clone()]).is_none());
    for (height, position) in [(3, 2), (3, 4), (3, 8), (2, 3), (4, 3), (32, 3), (255, 3)] {
        assert!(parse("a", height, position, &nodes).is_none(), "{height}, {position}");
    }
    assert!(parse("a", 30, u32::MAX, &[]).is_none());

    // Well formed, but deeper than the parameters that it names.
    let mut tree = parse("abc", 3, 3, &nodes).unwrap();
    assert_eq!(world.open(&tree, None, 3, &world.seal("a", 3).1), Err(Error::TooDeep));
    assert_eq!(tree.advance(&world.params, 5), Err(Error::TooDeep));
}

#[test]
fn a_damaged_tree_never_panics() {
    let world = World::new(1, 2);
    let (good, (_, sealed)) = (to_bytes(&world.tree("a", 1)), world.seal("*", 2));
    // All the fields before the nodes, then a sample.
    for at in (0..72).chain((72..good.len()).step_by(29)) {
        assert!(from_bytes::<Tree>(&good[..at]).is_none());
        for change in [1, 0x80] {
            let mut bytes = good.clone();
            bytes[at] ^= change;
            if let Some(mut tree) = from_bytes::<Tree>(&bytes) {
                let _ = world.open(&tree, Some(0), 2, &sealed);
                let _ = tree.advance(&world.params, 3);
            }
        }
    }
}

//! What can go wrong.

/// Why an operation was refused.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The leaf is before the tree's position.
    #[error("the key for this leaf has been erased")]
    Erased,
    /// The encapsulation was rejected. Which check refused it is deliberately not told.
    #[error("the encapsulation is damaged or is for another identity")]
    Invalid,
    /// Bytes do not encode parameters or a key.
    #[error("malformed parameters or key")]
    Malformed,
    /// The leaf's index does not fit the tree's height.
    #[error("the tree has no such leaf")]
    NoSuchLeaf,
    /// A key was asked to delegate to a prefix that does not agree with its own.
    #[error("the prefix does not agree with the key's")]
    NotDelegable,
    /// A [`Slot::Any`](crate::Slot::Any) in a tree's prefix, or a second one in an encapsulation's.
    #[error("too many slots are left open")]
    OpenSlot,
    /// The system's random number generator failed.
    #[error("the random number generator failed")]
    Randomness,
    /// More levels than the parameters, the key or [`MAX_DEPTH`](crate::MAX_DEPTH) allow.
    #[error("the identity has too many levels")]
    TooDeep,
    /// The key was issued under other parameters.
    #[error("the key belongs to other parameters")]
    WrongParams,
}

//! Clearing what callees left on the stack.

/// When dropped, clears the stack below the function that held it. blst leaves copies of its
/// operands there, and an erased key must not outlive its erasure. Best effort: Rust promises
/// nothing about registers, or about the holder's own frame.
pub struct WipeStack;

impl Drop for WipeStack {
    fn drop(&mut self) {
        // The deepest callee that sees a secret is a multiplication in G2, with 18 KiB of tables.
        zeroize::zeroize_stack::<{ 32 * 1024 }>();
    }
}

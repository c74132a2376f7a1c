//! Large buffers in huge pages: faulting them in 4 KiB at a time takes longer than hashing them.

use std::alloc::{GlobalAlloc, Layout, System};

use image::PAGE;

/// Any range of this length holds a whole huge page.
const WORTHWHILE: usize = 4 << 20;

/// The system's allocator, for programs that handle whole images.
pub struct HugePages;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for HugePages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        advise(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        advise(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        advise(unsafe { System.realloc(block, layout, size) }, size)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Asks for huge pages behind the `size` bytes at `start`, which it returns. Linux may decline.
pub(crate) fn advise(start: *mut u8, size: usize) -> *mut u8 {
    if size >= WORTHWHILE && !start.is_null() {
        let before = start.addr() % PAGE as usize;
        let page = start.wrapping_sub(before).cast();
        // SAFETY: this advice changes neither what memory holds nor who may use it.
        unsafe { libc::madvise(page, before + size, libc::MADV_HUGEPAGE) };
    }
    start
}

//! Memory that only grows: the module's own, and the runtime's heap.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, OnceCell, UnsafeCell};
use std::ptr::{self, null_mut};

use dlmalloc::Dlmalloc;
use engine::{Pages, Plan, Span};
use sgx_isa::{Enclu, PageType, Secinfo, SecinfoFlags};
use zerocopy::TryFromBytes;

const PAGE: usize = 4096;

#[global_allocator]
static HEAP: Heap = Heap(OnceCell::new());

/// A span of the enclave, of which the first `used` bytes have been handed out.
pub struct Arena {
    start: usize,
    capacity: usize,
    used: Cell<usize>,
    pages: Pages,
}

struct Heap(OnceCell<UnsafeCell<Dlmalloc<Arena>>>);

/// The address of the first byte of `span`.
pub fn address(span: Span) -> usize {
    sdk::table::own().as_ptr().addr() + (sdk::table::ANNEX + span.offset) as usize
}

/// The plan, and the arguments that follow it. The allocator calls this, so it must not allocate.
pub fn plan() -> (Plan, &'static [u8]) {
    let bytes = |offset, size| {
        let start = ptr::with_exposed_provenance(address(Span { offset, size }));
        // SAFETY: the packer has put both there, in pages that nothing writes to.
        unsafe { std::slice::from_raw_parts::<u8>(start, size as usize) }
    };
    let size = size_of::<Plan>() as u64;
    let plan = Plan::try_read_from_bytes(bytes(0, size)).unwrap_or_else(|_| std::process::abort());
    (plan, bytes(size, plan.arguments))
}

impl Arena {
    /// # Safety
    ///
    /// `span` is the plan's heap or its memory, and there is no other arena of it.
    pub unsafe fn new(span: Span, pages: Pages) -> Self {
        Self { start: address(span), capacity: span.size as usize, used: Cell::new(0), pages }
    }

    pub fn start(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.start)
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The next `size` bytes, which are whole pages, as zeros.
    pub fn grow(&self, size: usize) -> Option<*mut u8> {
        let end = self.used().checked_add(size).filter(|end| *end <= self.capacity)?;
        let new = self.start().wrapping_add(self.used.replace(end));
        match self.pages {
            Pages::OnDemand => (new.addr()..new.addr() + size).step_by(PAGE).for_each(accept),
            // SAFETY: the image has these pages, and nothing refers to them yet.
            Pages::AtLaunch => unsafe { new.write_bytes(0, size) },
        }
        Some(new)
    }
}

/// Takes a page that the host adds on the way (EAUG). The CPU confirms that it is new, and so
/// cleared. No address is accepted twice, so the host can never swap one page for another.
fn accept(page: usize) {
    let new = SecinfoFlags::R | SecinfoFlags::W | SecinfoFlags::PENDING;
    let secinfo = Secinfo { flags: new | PageType::Reg.into(), ..Secinfo::default() };
    let error: u32;
    // SAFETY: EACCEPT reads the SECINFO, and changes only a page that nothing could use. RBX is put back.
    unsafe {
        std::arch::asm!(
            "xchg rbx, rsi",
            "enclu",
            "xchg rbx, rsi",
            inout("eax") Enclu::EAccept as u32 => error,
            in("rsi") &secinfo,
            in("rcx") page,
            options(nostack),
        );
    }
    if error != 0 {
        std::process::abort()
    }
}

// SAFETY: each call gives new pages of zeros, which stay for ever.
unsafe impl dlmalloc::Allocator for Arena {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        self.grow(size).map_or((null_mut(), 0, 0), |pages| (pages, size, 0))
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        PAGE
    }
}

// SAFETY: the packer gives this program one thread.
unsafe impl Sync for Heap {}

impl Heap {
    fn get(&self) -> *mut Dlmalloc<Arena> {
        let new = || {
            let (plan, _) = plan();
            // SAFETY: this runs once.
            Dlmalloc::new_with_allocator(unsafe { Arena::new(plan.heap, plan.pages) }).into()
        };
        self.0.get_or_init(new).get()
    }
}

// SAFETY: dlmalloc has the same terms as this trait, and none of these calls is made within another.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        unsafe { (*self.get()).malloc(layout.size(), layout.align()) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { (*self.get()).free(block, layout.size(), layout.align()) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: as above.
        unsafe { (*self.get()).realloc(block, layout.size(), layout.align(), size) }
    }
}

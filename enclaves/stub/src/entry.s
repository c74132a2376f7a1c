// The stub's two ways in. Nothing that the host put in a register or an
// unmeasured page is trusted, and nothing of ours is left in one on the way out.

.section .rodata
.balign 64
// XRSTOR of this area puts every x87, SSE and AVX register in its initial state.
.Lclean_state:
    .zero 24
    .long 0x1fbf                        // MXCSR, as Intel advises against timing leaks
    .zero 576 - 28

// The encryptor fills these in.
.global TABLE
.hidden TABLE
.balign 8
TABLE:
    .zero {table_size}
.global COMMITMENT
.hidden COMMITMENT
COMMITMENT:
    .zero {commitment_size}
.global ATTESTATION
.hidden ATTESTATION
ATTESTATION:
    .zero 1

.section .bss
.balign 8
.Lhost_rip:     .zero 8
.Lhost_rsp:     .zero 8
.Lhost_rbp:     .zero 8
.Lhost_mxcsr:   .zero 4
.Lhost_fcw:     .zero 4
.Lrelocated:    .zero 8

.text

// Every thread of the program enters here. It has no stack, and touches only R11,
// which the program's own entry code does not read.
.global gate
.type gate, @function
gate:
    mov r11, [rip + {gate_target}]
    lfence
    test r11, r11
    jz .Lclosed
    lfence
    jmp r11
.Lclosed:
    mov rbx, rcx
    xor edi, edi
    mov esi, {closed}
    mov eax, 4                          // EEXIT
    enclu
    ud2

// The stub's own thread enters here. It is the only one, and has one SSA frame, so
// the CPU never lets it in twice at once.
.global sgx_entry
.type sgx_entry, @function
sgx_entry:
    mov [rip + .Lhost_rip], rcx
    mov [rip + .Lhost_rsp], rsp
    mov [rip + .Lhost_rbp], rbp
    stmxcsr [rip + .Lhost_mxcsr]
    fnstcw [rip + .Lhost_fcw]
    mov eax, -1
    mov edx, -1
    xrstor [rip + .Lclean_state]
    lfence

    lea r8, [rip + __ehdr_start]        // the stub's base
    mov rdx, r8
    sub rdx, [rip + TABLE + {stub_offset}]   // the enclave's base
    mov rsp, [rip + TABLE + {stack_top}]
    add rsp, rdx
    push 0                              // clears DF and AC
    popfq

    // Apply the stub's relocations, once. The encryptor has checked that all are relative.
    bts qword ptr [rip + .Lrelocated], 0
    jc .Lcall
    mov r9, [rip + TABLE + {relocations}]
    mov rcx, [rip + TABLE + {relocation_count}]
.Lrelocate:
    jrcxz .Lcall
    mov r10, [r8 + r9]
    mov rax, [r8 + r9 + 16]
    lfence
    add rax, r8
    mov [r8 + r10], rax
    add r9, 24
    dec rcx
    jmp .Lrelocate

.Lcall:
    call {enter}                        // (step, mailbox, base)
    mov rsi, rax

    // Wipe the registers, then the places that may have copies of κ: the stack, and
    // the SSA frame after the TCS, where an interrupt saves the registers.
    mov eax, -1
    mov edx, -1
    xrstor [rip + .Lclean_state]
    .irp register, eax, ebx, ebp, edx, r8d, r9d, r10d, r11d, r12d, r13d, r14d, r15d
    xor \register, \register
    .endr
    lea rdi, [rsp - {stack_size}]
    mov ecx, {stack_size}
    rep stosb
    lea rdi, [rsp + 4096]
    mov ecx, {saved_registers}
    rep stosb
    xor edi, edi
    push 0
    popfq

    ldmxcsr [rip + .Lhost_mxcsr]
    fldcw [rip + .Lhost_fcw]
    mov rbp, [rip + .Lhost_rbp]
    mov rsp, [rip + .Lhost_rsp]
    mov rbx, [rip + .Lhost_rip]
    mov eax, 4                          // EEXIT; the CPU overwrites RCX
    enclu
    ud2

// `memory.copy` and `memory.fill` end in these. The standard library's own are string
// instructions, which are slow to start, and most copies are short.
//
// Each loads both ends of its source before it stores, so they may overlap each other and the loop.

.text

.global memcpy
.global memmove
.hidden memcpy
.hidden memmove
.type memcpy, @function
.type memmove, @function
.p2align 5
memcpy:
memmove:                                // (to, from, length)
    mov rax, rdi
    cmp rdx, 32
    ja .Lmove_long
    cmp edx, 16
    jb .Lmove_under_16
    vmovdqu xmm0, [rsi]
    vmovdqu xmm1, [rsi + rdx - 16]
    vmovdqu [rdi], xmm0
    vmovdqu [rdi + rdx - 16], xmm1
    ret
.Lmove_under_16:
    cmp edx, 8
    jb .Lmove_under_8
    mov rcx, [rsi]
    mov rsi, [rsi + rdx - 8]
    mov [rdi], rcx
    mov [rdi + rdx - 8], rsi
    ret
.Lmove_under_8:
    cmp edx, 4
    jb .Lmove_under_4
    mov ecx, [rsi]
    mov esi, [rsi + rdx - 4]
    mov [rdi], ecx
    mov [rdi + rdx - 4], esi
    ret
.Lmove_under_4:                         // the first, middle and last bytes
    test edx, edx
    jz .Ldone
    movzx ecx, byte ptr [rsi]
    movzx r8d, byte ptr [rsi + rdx - 1]
    mov r9d, edx
    shr r9d, 1
    movzx esi, byte ptr [rsi + r9]
    mov [rdi], cl
    mov [rdi + r9], sil
    mov [rdi + rdx - 1], r8b
.Ldone:
    ret
.Lmove_long:
    sub rdx, 32                         // the offset of the last block
    vmovdqu ymm0, [rsi]
    vmovdqu ymm1, [rsi + rdx]
    cmp rdx, 32
    jbe .Lstore_ends
    mov ecx, 32
    cmp rdi, rsi
    jbe .Lmove_upwards
    lea rcx, [rdx - 32]
.Lmove_downwards:
    vmovdqu ymm2, [rsi + rcx]
    vmovdqu [rdi + rcx], ymm2
    sub rcx, 32
    ja .Lmove_downwards
    jmp .Lstore_ends
.Lmove_upwards:
    vmovdqu ymm2, [rsi + rcx]
    vmovdqu [rdi + rcx], ymm2
    add rcx, 32
    cmp rcx, rdx
    jb .Lmove_upwards
.Lstore_ends:
    vmovdqu [rdi], ymm0
    vmovdqu [rdi + rdx], ymm1
    vzeroupper
    ret

.global memset
.hidden memset
.type memset, @function
.p2align 5
memset:                                 // (to, byte, length)
    mov rax, rdi
    vmovd xmm0, esi
    vpbroadcastb xmm0, xmm0
    cmp rdx, 16
    jb .Lset_under_16
.Lset_blocks:
    vmovdqu [rdi + rdx - 16], xmm0
    sub rdx, 16
    cmp rdx, 16
    ja .Lset_blocks
    vmovdqu [rdi], xmm0
    ret
.Lset_under_16:
    sub rdx, 1
    jb .Ldone
    mov [rdi + rdx], sil
    jmp .Lset_under_16

//! The instruction sets that kernels are compiled for, and which of them this processor runs.

const std = @import("std");
const builtin = @import("builtin");

/// Slowest first.
pub const Isa = enum {
    baseline,
    avx2,
    avx512,
    neon,

    pub fn architecture(isa: Isa) std.Target.Cpu.Arch {
        return if (isa == .neon) .aarch64 else .x86_64;
    }
};

/// What `GABBRO_CPU` chooses: an instruction set, and the extensions to it that kernels may use. Each level has all
/// that the earlier ones of its set have. The compiler is not told of extensions, so it cannot use them by itself:
/// kernels reach them through inline assembly, after asking `Job.has`.
pub const Level = enum(u8) {
    baseline,
    avx2,
    avx2_vnni,
    avx512,
    avx512_vnni,
    avx512_bf16,
    amx,
    neon,
    neon_dotprod,

    pub fn isa(level: Level) Isa {
        return switch (level) {
            .baseline => .baseline,
            .avx2, .avx2_vnni => .avx2,
            .avx512, .avx512_vnni, .avx512_bf16, .amx => .avx512,
            .neon, .neon_dotprod => .neon,
        };
    }

    pub fn isExtension(level: Level) bool {
        return !std.mem.eql(u8, @tagName(level), @tagName(level.isa()));
    }

    pub fn isSupported(level: Level) bool {
        if (level.isa().architecture() != builtin.cpu.arch) return false;
        if (builtin.cpu.arch == .aarch64) return level == .neon or hasArmDotProduct();
        return switch (level) {
            .baseline => true,
            .avx2 => hasAvx2(),
            .avx2_vnni => hasAvx2() and cpuid(7, 0)[0] >= 1 and hasAll(cpuid(7, 1)[0], bits(&.{4})),
            .avx512 => hasAvx2() and hasAvx512(),
            .avx512_vnni => isSupported(.avx512) and hasAll(cpuid(7, 0)[2], bits(&.{11})),
            .avx512_bf16 => isSupported(.avx512_vnni) and cpuid(7, 0)[0] >= 1 and hasAll(cpuid(7, 1)[0], bits(&.{5})),
            .amx => isSupported(.avx512_bf16) and hasAmx(),
            .neon, .neon_dotprod => unreachable,
        };
    }

    /// Whether a level that is supported is also chosen without being asked for.
    pub fn isAutomatic(level: Level) bool {
        if (level != .avx512_bf16) return true;
        // Intel's `vdpbf16ps` does no more in a cycle than its FMA, and on some cores less.
        return builtin.cpu.arch == .x86_64 and cpuid(0, 0)[1] == std.mem.bytesToValue(u32, "Auth");
    }

    /// Linux lets a process's threads use tiles only once it has asked. It refuses if any has a signal stack too small
    /// for them, and afterwards refuses such stacks, so this waits until the level is about to be chosen.
    pub fn enable(level: Level) bool {
        if (builtin.os.tag != .linux or builtin.cpu.arch != .x86_64 or level != .amx) return true;
        const request_state_permission = 0x1023;
        return archPrctl(request_state_permission, tile_data_state);
    }
};

// Kernels are compiled for the levels x86-64-v3 and v4, which no processor with these features falls short of.
fn hasAvx2() bool {
    const fma_movbe_osxsave_avx_f16c = bits(&.{ 12, 22, 27, 28, 29 });
    const bmi1_avx2_bmi2 = bits(&.{ 3, 5, 8 });
    if (cpuid(0, 0)[0] < 7 or !hasAll(cpuid(1, 0)[2], fma_movbe_osxsave_avx_f16c)) return false;
    return hasAll(cpuid(7, 0)[1], bmi1_avx2_bmi2) and hasAll(savedState(), bits(&.{ 1, 2 }));
}

fn hasAvx512() bool {
    const f_dq_cd_bw_vl = bits(&.{ 16, 17, 28, 30, 31 });
    // macOS starts to save the AVX-512 registers only once a thread has used them.
    const saved = builtin.os.tag == .macos or hasAll(savedState(), bits(&.{ 5, 6, 7 }));
    return saved and hasAll(cpuid(7, 0)[1], f_dq_cd_bw_vl);
}

const tile_configuration_state = 17;
const tile_data_state = 18;

fn hasAmx() bool {
    const bf16_tile_int8 = bits(&.{ 22, 24, 25 });
    const get_supported_state = 0x1021;
    const both_states = bits(&.{ tile_configuration_state, tile_data_state });
    var state: u64 = savedState();
    if (builtin.os.tag == .linux and !archPrctl(get_supported_state, @intFromPtr(&state))) return false;
    return hasAll(@truncate(state), both_states) and hasAll(cpuid(7, 0)[3], bf16_tile_int8);
}

extern "c" fn syscall(number: c_long, ...) c_long;

fn archPrctl(request: usize, argument: usize) bool {
    return syscall(@backingInt(std.os.linux.SYS.arch_prctl), request, argument) == 0;
}

fn hasArmDotProduct() bool {
    const hwcap_asimddp = 1 << 20;
    if (builtin.os.tag == .linux) return std.c.getauxval(std.elf.AT.HWCAP) & hwcap_asimddp != 0;
    return builtin.os.tag == .macos;
}

fn bits(positions: []const u5) u32 {
    var mask: u32 = 0;
    for (positions) |position| mask |= @as(u32, 1) << position;
    return mask;
}

fn hasAll(word: u32, mask: u32) bool {
    return word & mask == mask;
}

/// eax, ebx, ecx and edx.
pub fn cpuid(leaf: u32, subleaf: u32) [4]u32 {
    var eax: u32 = undefined;
    var ebx: u32 = undefined;
    var ecx: u32 = undefined;
    var edx: u32 = undefined;
    asm volatile ("cpuid"
        : [_] "={eax}" (eax),
          [_] "={ebx}" (ebx),
          [_] "={ecx}" (ecx),
          [_] "={edx}" (edx),
        : [_] "{eax}" (leaf),
          [_] "{ecx}" (subleaf),
    );
    return .{ eax, ebx, ecx, edx };
}

/// The register sets that the operating system saves on a context switch.
fn savedState() u32 {
    return asm volatile ("xgetbv"
        : [_] "={eax}" (-> u32),
        : [_] "{ecx}" (@as(u32, 0)),
        : .{ .edx = true });
}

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

    pub fn isSupported(isa: Isa) bool {
        if (isa.architecture() != builtin.cpu.arch) return false;
        if (builtin.cpu.arch != .x86_64 or isa == .baseline) return true;

        // Kernels are compiled for the levels x86-64-v3 and v4, which no processor with these features falls short of.
        const fma_movbe_osxsave_avx_f16c = bits(&.{ 12, 22, 27, 28, 29 });
        const bmi1_avx2_bmi2 = bits(&.{ 3, 5, 8 });
        const avx512_f_dq_cd_bw_vl = bits(&.{ 16, 17, 28, 30, 31 });
        if (cpuid(0)[0] < 7 or !hasAll(cpuid(1)[2], fma_movbe_osxsave_avx_f16c)) return false;
        if (!hasAll(cpuid(7)[1], bmi1_avx2_bmi2) or !hasAll(savedState(), bits(&.{ 1, 2 }))) return false;
        if (isa == .avx2) return true;
        // macOS starts to save the AVX-512 registers only once a thread has used them.
        const saved = builtin.os.tag == .macos or hasAll(savedState(), bits(&.{ 5, 6, 7 }));
        return saved and hasAll(cpuid(7)[1], avx512_f_dq_cd_bw_vl);
    }
};

fn bits(positions: []const u5) u32 {
    var mask: u32 = 0;
    for (positions) |position| mask |= @as(u32, 1) << position;
    return mask;
}

fn hasAll(word: u32, mask: u32) bool {
    return word & mask == mask;
}

/// eax, ebx, ecx and edx.
pub fn cpuid(leaf: u32) [4]u32 {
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
          [_] "{ecx}" (@as(u32, 0)),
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

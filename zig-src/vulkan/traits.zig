//! What kernels are chosen by. The defaults are the least that Vulkan 1.2 promises.

const Dtype = @import("../graph/table.zig").Dtype;

/// What a correct quotient or root takes.
pub const Division = enum(u32) {
    /// A Newton step that cannot rely on `fma`, which may round twice, as on AMD's GPUs before RDNA 2 under Mesa.
    unfused,
    /// A Newton step with `fma`.
    fused,
    /// Nothing more than the instruction.
    exact,
};

/// Where the threads of a subgroup hold the elements of a cooperative matrix of sums. An element's holder is its
/// thread's number times the elements that each holds, plus its own number there. Its place is row * side + column.
pub const Layout = struct {
    /// Four bits for each bit of a holder: which bit of the place it is.
    place_bits: u32 = 0,
    /// The bits of a holder that choose the row.
    row_bits: u32 = 0,
    /// A left operand has the same layout.
    left_agrees: bool = false,
};

pub const Traits = struct {
    /// Threads of a workgroup: a power of two.
    threads: u32 = 128,
    shared_bytes: u32 = 16384,
    /// Workgroups of one dispatch.
    groups: u32 = 65535,
    /// In bytes. A kernel's scratch has to fit one.
    largest_allocation: u64 = 1 << 30,
    /// The size of subgroups that can be required to be full and can shuffle and vote; otherwise 1.
    subgroup: u32 = 1,
    /// The driver must be told that size, since it has others.
    subgroup_varies: bool = false,
    /// The side of the cooperative matrices of each 16-bit float, or 0.
    f16_matrix: u32 = 0,
    bf16_matrix: u32 = 0,
    /// Six products of bf16's matrices take less time than one in f32 arithmetic.
    splits_f32: bool = false,
    /// Of those two kinds of matrix, where matrix_layout.zig could find it out.
    matrix_layouts: [2]?Layout = @splat(null),
    /// It has quick dot products of four bytes, signed or not.
    dot_products: bool = false,
    keeps_nan: bool = false,
    keeps_subnormals: bool = false,
    keeps_f16_subnormals: bool = false,
    /// `packHalf2x16` rounds to nearest even, subnormals too.
    rounds_to_f16: bool = false,
    division: Division = .unfused,
    /// Multiprocessors: about how many workgroups advance at once.
    units: u32 = 4,
    /// A thread can have 255 registers, as on every device that counts its multiprocessors NVIDIA's way.
    many_registers: bool = false,
    /// A workgroup that finds by an atomic count that it is the last of several sees what the others wrote.
    counts_workgroups: bool = false,
    /// After a barrier, a workgroup's plain loads see its own stores. Where it may span two caches, they need not.
    sees_own_stores: bool = false,
    software: bool = false,
    /// The driver translates SPIR-V to Metal's language: see metal.zig.
    becomes_metal: bool = false,
    /// Older lavapipe ends a thread's loops, without a word, once they have taken 65,535 turns in all.
    limits_loops: bool = false,
    /// Not of the device: the kernels are a loop's body, so the time to start each counts for more.
    repeats: bool = false,

    pub fn matrixSide(traits: *const Traits, dtype: Dtype) u32 {
        if (dtype == .f16) return traits.f16_matrix;
        return if (dtype == .bf16 or (dtype == .f32 and traits.splits_f32)) traits.bf16_matrix else 0;
    }

    pub fn matrixLayout(traits: *const Traits, dtype: Dtype) ?Layout {
        return if (traits.matrixSide(dtype) == 0) null else traits.matrix_layouts[@intFromBool(dtype != .f16)];
    }

    /// Operations in one submit: a small fraction of a second, as some drivers reset the device after two.
    pub fn submitCost(traits: *const Traits) u64 {
        return @as(u64, traits.units) * 4_000_000_000;
    }
};

//! Turns one kernel of a plan into dispatches. The files in kernels/ choose shaders and tiles through it.

const std = @import("std");
const table = @import("../graph/table.zig");
const kernel = @import("../plan/kernel.zig");
const Error = @import("../system/failure.zig").Error;
const fail = @import("../system/failure.zig").fail;
const Traits = @import("traits.zig").Traits;
const Parameters = @import("parameters.zig").Parameters;
const Pipeline = @import("pipelines.zig").Pipeline;
const Pipelines = @import("pipelines.zig").Pipelines;
const Translator = @import("program.zig").Translator;
const recipes = @import("recipe.zig");
const attention = @import("kernels/attention.zig");
const convolution = @import("kernels/convolution.zig");
const indexing = @import("kernels/indexing.zig");
const map = @import("kernels/map.zig");
const matmul = @import("kernels/matmul.zig");
const reduce = @import("kernels/reduce.zig");
const rows = @import("kernels/rows.zig");
const window = @import("kernels/window.zig");

pub const Dispatch = struct {
    pipeline: *Pipeline,
    /// The offset of its uniform block.
    parameters: u32,
    first_group: u32,
    groups: u32,
    /// Dispatches of one level may overlap. Counted within its kernel, until schedule.zig has placed it.
    level: u32,
    kernel: u32,
    cost: u64,
};

/// What lowering a plan produces.
pub const Output = struct {
    pipelines: *Pipelines,
    alignment: u32,
    parameters: Parameters,
    dispatches: std.ArrayList(Dispatch) = .empty,
    recipe: std.ArrayList(u8) = .empty,
};

pub const Launch = struct {
    module: recipes.Module,
    threads: u32,
    groups: u32,
    /// Roughly, in arithmetic operations.
    cost: u64,
    /// Turns of a thread's loops, where the shape could make them many.
    turns: u64 = 0,
    uses_subgroups: bool = false,
    shared_quads: u32 = 1,
    /// Accesses that the shader itself reads from the start of the table.
    accesses: []const kernel.Access = &.{},
    prologue: ?kernel.Program = null,
    prologue_lanes: u32 = 1,
    epilogue: kernel.Program = .{},
    lanes: u32 = 1,
};

pub const Lowering = struct {
    traits: *const Traits,
    kernel: *const kernel.Kernel,
    index: u32 = 0,
    /// Null when only the scratch is being measured.
    output: ?*Output = null,
    /// The end of the scratch in use, which a kernel may set back to reuse it, and the most that it has been.
    scratch_end: u64 = 0,
    scratch_bytes: u64 = 0,
    level: u32 = 0,

    pub fn lower(lowering: *Lowering) Error!void {
        const epilogue = lowering.kernel.epilogue;
        try switch (lowering.kernel.work) {
            .map => map.lower(lowering, epilogue),
            .reduce => |work| reduce.lower(lowering, work.kind, work.axis, work.prologue, epilogue),
            .scan => |work| indexing.scan(lowering, work.axis, work.x.dtype, work.x.region, work.out.region),
            .top_k => |work| indexing.topK(lowering, work),
            .scatter => |work| indexing.scatter(lowering, work),
            .matmul => |work| matmul.lower(lowering, work, epilogue),
            .conv => |work| convolution.forward(lowering, work, epilogue),
            .conv_input_grad => |work| convolution.inputGrad(lowering, work, epilogue),
            .conv_kernel_grad => |work| convolution.kernelGrad(lowering, work, epilogue),
            .pool => |work| window.pool(lowering, work, epilogue),
            .pool_grad => |work| window.poolGrad(lowering, work, epilogue),
            .softmax => |work| rows.lower(lowering, .{ .kind = .softmax, .variant = work.log, .of = work.of }, epilogue),
            .softmax_grad => |work| rows.lower(lowering, .{
                .kind = .softmax_grad,
                .variant = work.log,
                .of = work.of,
                .grad = work.grad,
            }, epilogue),
            .norm => |work| rows.lower(lowering, .{
                .kind = .norm,
                .variant = work.center,
                .eps = work.eps,
                .of = work.of,
            }, epilogue),
            .norm_grad => |work| rows.lower(lowering, .{
                .kind = .norm_grad,
                .variant = work.center,
                .eps = work.eps,
                .of = work.of,
                .grad = work.grad,
            }, epilogue),
            .attention => |work| attention.forward(lowering, work),
            .attention_grad => |work| attention.backward(lowering, work),
        };
    }

    /// Later launches wait for earlier ones.
    pub fn barrier(lowering: *Lowering) void {
        lowering.level += 1;
    }

    pub fn scratch(lowering: *Lowering, dtype: table.Dtype, count: u32) Buffer {
        const whole = lowering.kernel.scratch;
        const bytes = std.mem.alignForward(u64, @as(u64, count) * dtype.size(), 64);
        const region: kernel.Region = .{ .slot = whole.slot, .offset = whole.offset + lowering.scratch_end, .bytes = bytes };
        lowering.scratch_end += bytes;
        lowering.scratch_bytes = @max(lowering.scratch_bytes, lowering.scratch_end);
        return .of(.{ .dtype = dtype, .region = region }, count);
    }

    /// The workgroup size for kernels that have no tile.
    pub fn threads(lowering: *const Lowering) u32 {
        return @min(lowering.traits.threads, 256);
    }

    /// About how many threads fill the device.
    pub fn capacity(lowering: *const Lowering) u32 {
        return lowering.traits.units * 1024;
    }

    /// `options` are the shader's own specialization constants, in order; `fields` mirror its uniform block.
    pub fn launch(lowering: *Lowering, spec: Launch, options: anytype, fields: anytype) Error!void {
        const output = lowering.output orelse return;
        const traits = lowering.traits;
        if (traits.limits_loops and spec.turns > 60_000) {
            return fail(error.InvalidArgument, "this {t} has an axis too long for this software Vulkan driver: " ++
                "use the CPU, or Mesa 26 or later", .{lowering.kernel.work});
        }
        var header: recipes.Header = .{ .module = spec.module };
        const subgroup = if (spec.uses_subgroups and spec.threads % traits.subgroup == 0) traits.subgroup else 1;
        addConstants(&header, .{ spec.threads, subgroup, lowering.isHuge(), traits.software, spec.shared_quads, spec.lanes });
        addConstants(&header, .{ traits.division, traits.keeps_f16_subnormals });
        addConstants(&header, options);
        try lowering.dispatch(spec, &header, try output.parameters.begin(fields, output.alignment));
    }

    fn dispatch(lowering: *Lowering, spec: Launch, header: *recipes.Header, parameters: u32) Error!void {
        const output = lowering.output.?;
        const allocator = output.parameters.allocator;
        for (spec.accesses) |*access| _ = try output.parameters.addAccess(.of(access.region), &access.layout);
        try output.recipe.resize(allocator, @sizeOf(recipes.Header));
        if (spec.prologue) |program| {
            var translator: Translator = .{
                .program = program,
                .lanes = spec.prologue_lanes,
                .parameters = &output.parameters,
                .recipe = &output.recipe,
            };
            try translator.prologue();
            header.prologue_calls = translator.calls;
        }
        var translator: Translator = .{
            .program = spec.epilogue,
            .lanes = spec.lanes,
            .parameters = &output.parameters,
            .recipe = &output.recipe,
        };
        try translator.epilogue();
        @memcpy(output.recipe.items[0..@sizeOf(recipes.Header)], std.mem.asBytes(header));
        const pipeline = try output.pipelines.find(.{ .bytes = output.recipe.items });

        const traits = lowering.traits;
        const group_cost = spec.cost / spec.groups + 1;
        const slice: u32 = @min(traits.groups, @max(traits.submitCost() / group_cost, traits.units * 4));
        var first: u32 = 0;
        while (first < spec.groups) : (first +|= slice) {
            const groups = @min(slice, spec.groups - first);
            try output.dispatches.append(allocator, .{
                .pipeline = pipeline,
                .parameters = parameters,
                .first_group = first,
                .groups = groups,
                .level = lowering.level,
                .kernel = lowering.index,
                .cost = groups * group_cost,
            });
        }
    }

    fn isHuge(lowering: *const Lowering) bool {
        for ([_][]const kernel.Region{ lowering.kernel.reads, lowering.kernel.writes }) |regions| {
            for (regions) |region| if (region.bytes > std.math.maxInt(i32)) return true;
        }
        return false;
    }
};

fn addConstants(header: *recipes.Header, values: anytype) void {
    inline for (@typeInfo(@TypeOf(values)).@"struct".field_names) |name| {
        const value = @field(values, name);
        switch (@typeInfo(@TypeOf(value))) {
            .@"struct" => addConstants(header, value),
            else => |kind| {
                header.constants[header.constant_count] = switch (kind) {
                    .bool => @intFromBool(value),
                    .@"enum" => @backingInt(value),
                    else => value,
                };
                header.constant_count += 1;
            },
        }
    }
}

/// Contiguous elements that one launch of a kernel hands to the next.
pub const Buffer = struct {
    /// Its `to` is how a program reaches the elements.
    store: kernel.Store,

    pub fn of(dense: kernel.Dense, count: u32) Buffer {
        return .{ .store = .{
            .register = 0,
            .to = .{ .region = dense.region, .dtype = dense.dtype, .layout = linear(0, count, 1) },
        } };
    }

    pub fn region(buffer: *const Buffer) kernel.Region {
        return buffer.store.to.region;
    }

    /// An epilogue that stores the result here. It points into `buffer`.
    pub fn writer(buffer: *const Buffer) kernel.Program {
        return .{ .instructions = buffer.single(.result), .stores = (&buffer.store)[0..1] };
    }

    /// A prologue that loads from here. It points into `buffer`.
    pub fn reader(buffer: *const Buffer) kernel.Program {
        return .{ .instructions = buffer.single(.load), .loads = (&buffer.store.to)[0..1] };
    }

    fn single(buffer: *const Buffer, comptime opcode: table.Opcode) []const table.Instruction {
        return switch (buffer.store.to.dtype.class()) {
            inline else => |class| comptime &.{.{ .opcode = opcode, .class = class }},
        };
    }
};

/// A prologue that multiplies two floats. It points into `factors`.
pub fn productOf(factors: *const [2]kernel.Access) kernel.Program {
    return .{ .loads = factors, .instructions = &.{
        .{ .opcode = .load, .class = .f32, .imm = 0 },
        .{ .opcode = .load, .class = .f32, .imm = 1 },
        .{ .opcode = .mul, .class = .f32, .a = 0, .b = 1 },
    } };
}

/// A layout of one axis.
pub fn linear(start: u32, count: u32, stride: i32) kernel.Layout {
    return .{ .start = start, .rank = 1, .sizes = @splat(count), .strides = @splat(stride) };
}

pub fn divCeil(count: u32, by: u32) u32 {
    return @intCast((@as(u64, count) + by - 1) / by);
}

pub fn ceilPowerOfTwo(count: u32) u32 {
    return std.math.ceilPowerOfTwoAssert(u32, @max(count, 1));
}

/// The cost of taking `count` elements from memory or through a program.
pub fn elementCost(count: u64) u64 {
    return count * 128;
}

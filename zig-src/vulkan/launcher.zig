//! What the files in kernels/ make dispatches with: launches of shaders, barriers between them, and scratch memory.

const std = @import("std");
const table = @import("../graph/table.zig");
const kernel = @import("../plan/kernel.zig");
const Error = @import("../system/failure.zig").Error;
const fail = @import("../system/failure.zig").fail;
const Address = @import("uniform.zig").Address;
const Buffer = @import("buffer.zig").Buffer;
const Parameters = @import("parameters.zig").Parameters;
const Pipeline = @import("pipelines.zig").Pipeline;
const Pipelines = @import("pipelines.zig").Pipelines;
const Traits = @import("traits.zig").Traits;
const Translator = @import("program.zig").Translator;
const recipes = @import("recipe.zig");
const shaders = @import("shaders.zig");
const sizes = @import("sizes.zig");
const writeConstants = @import("constants.zig").write;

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
    stands_by: bool,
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
    tier: recipes.Tier = .plain,
    threads: u32,
    groups: u32,
    /// Roughly, in arithmetic operations.
    cost: u64,
    /// Turns of a thread's loops, where the shape could make them many.
    turns: u64 = 0,
    /// It nearly always returns at once, so `cost` is only a bound.
    stands_by: bool = false,
    uses_subgroups: bool = false,
    shared_quads: u32 = 1,
    /// Accesses that the shader itself reads from the start of the table.
    accesses: []const kernel.Access = &.{},
    prologue: ?kernel.Program = null,
    prologue_lanes: u32 = 1,
    epilogue: kernel.Program = .{},
    lanes: u32 = 1,
    /// The most loads for `read_ahead` to make, if the shader calls it before each call of the epilogue.
    reads_ahead: u32 = 0,
};

pub const Launcher = struct {
    traits: *const Traits,
    kernel: *const kernel.Kernel,
    index: u32 = 0,
    /// Null when only the scratch is being measured.
    output: ?*Output = null,
    /// The end of the scratch in use, which a kernel may set back to reuse it, and the most that it has been.
    scratch_end: u64 = 0,
    scratch_bytes: u64 = 0,
    level: u32 = 0,

    /// Later launches wait for earlier ones.
    pub fn barrier(launcher: *Launcher) void {
        launcher.level += 1;
    }

    pub fn scratch(launcher: *Launcher, dtype: table.Dtype, count: u32) Buffer {
        const whole = launcher.kernel.scratch;
        const bytes = std.mem.alignForward(u64, @as(u64, count) * dtype.size(), 64);
        const offset = whole.offset + launcher.scratch_end;
        const region: kernel.Region = .{ .slot = whole.slot, .offset = offset, .bytes = bytes };
        launcher.scratch_end += bytes;
        launcher.scratch_bytes = @max(launcher.scratch_bytes, launcher.scratch_end);
        return .of(.{ .dtype = dtype, .region = region }, count);
    }

    /// Words that are 0 when a run starts, as the launch must leave them.
    pub fn counters(launcher: *Launcher, count: u32) Error!Address {
        const parameters = &(launcher.output orelse return .none).parameters;
        try parameters.pad(64);
        const offset = parameters.bytes.items.len;
        try parameters.bytes.appendNTimes(parameters.allocator, 0, 4 * count);
        return .{ .slot = Address.parameters_slot, .offset = @intCast(offset) };
    }

    /// The workgroup size for kernels that have no tile.
    pub fn threads(launcher: *const Launcher) u32 {
        return @min(launcher.traits.threads, 256);
    }

    /// About how many threads fill the device.
    pub fn capacity(launcher: *const Launcher) u32 {
        return launcher.traits.units * 1024;
    }

    /// A launch of a thread for each item, which takes this many elements.
    pub fn threadEach(launcher: *const Launcher, items: u32, steps: u32) Launch {
        return .{
            .threads = launcher.threads(),
            .groups = sizes.divCeil(items, launcher.threads()),
            .cost = sizes.elementCost(@as(u64, items) * steps),
        };
    }

    pub fn launch(
        launcher: *Launcher,
        comptime shader: shaders.Shader,
        spec: Launch,
        constants: shaders.Entry(shader).Constants,
        parameters: shaders.Entry(shader).Parameters,
    ) Error!void {
        const output = launcher.output orelse return;
        const traits = launcher.traits;
        if (traits.limits_loops and spec.turns > 60_000) {
            return fail(error.InvalidArgument, "this {t} has an axis too long for this software Vulkan driver: " ++
                "use the CPU, or Mesa 26 or later", .{launcher.kernel.work});
        }
        var header: recipes.Header = .{ .module = .of(shader, spec.tier) };
        writeConstants(&header.constants, .{
            .threads = spec.threads,
            .subgroup = if (spec.uses_subgroups and spec.threads % traits.subgroup == 0) traits.subgroup else 1,
            .huge = launcher.isHuge(),
            .software = traits.software,
            .shared_quads = spec.shared_quads,
            .lanes = spec.lanes,
            .division = traits.division,
            .keeps_f16_subnormals = traits.keeps_f16_subnormals,
            .rounds_to_f16 = traits.rounds_to_f16,
            .compares_nan = traits.keeps_nan and !traits.becomes_metal,
        }, constants);
        try launcher.dispatch(spec, &header, try output.parameters.begin(parameters, output.alignment));
    }

    fn dispatch(launcher: *Launcher, spec: Launch, header: *recipes.Header, parameters: u32) Error!void {
        const output = launcher.output.?;
        const allocator = output.parameters.allocator;
        for (spec.accesses) |*access| _ = try output.parameters.addAccess(access);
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
        header.ahead_calls = try translator.readAhead(spec.reads_ahead);
        try translator.epilogue();
        @memcpy(output.recipe.items[0..@sizeOf(recipes.Header)], std.mem.asBytes(header));
        const pipeline = try output.pipelines.find(.{ .bytes = output.recipe.items });

        const traits = launcher.traits;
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
                .level = launcher.level,
                .kernel = launcher.index,
                .cost = groups * group_cost,
                .stands_by = spec.stands_by,
            });
        }
    }

    fn isHuge(launcher: *const Launcher) bool {
        for ([_][]const kernel.Region{ launcher.kernel.reads, launcher.kernel.writes }) |regions| {
            for (regions) |region| if (region.bytes > std.math.maxInt(i32)) return true;
        }
        return false;
    }
};

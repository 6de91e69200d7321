//! Runs a program opcode by opcode over blocks of positions that stay in the L1 cache.
//!
//! A block has rows and columns, and a register is a view of it (an `Operand`). So a tile of a product,
//! a bias and the output are all used where they lie, and what is the same along a row or down a
//! column is computed once. A value does not depend on how positions are cut into blocks.

const std = @import("std");
const table = @import("../../../graph/table.zig");
const Job = @import("../job.zig").Job;
const simd = @import("../simd.zig");
const trails = @import("../trail.zig");
const access = @import("access.zig");
const chains = @import("chain.zig");
const compile = @import("compile.zig");
const moves = @import("move.zig");
const Operand = @import("opcodes.zig").Operand;
const Program = compile.Program;
const Stream = @import("../gemm/micro.zig").Stream;
const Tile = access.Tile;
const lanes = simd.lanes;

/// Positions that a block of any program may have, counting the padding that makes each row whole vectors.
pub const min_capacity = 512;
/// Shorter rows would leave half of the lanes empty, so they are run together.
pub const min_row = lanes / 2 + 1;

/// With fewer, and no kernel to work between its blocks, a program reads all the time, and prefetching only slows it.
const min_prefetching_operations = 3;

const max_registers = table.limits.instructions;

/// For a hoisted value, or one that lives within a chain.
pub fn smallHome(register: usize) u32 {
    return @intCast(register * chains.chunk_bytes);
}

pub fn blockHome(buffer: usize, capacity: usize) u32 {
    // The excess leaves room to overrun, and keeps buffers from sharing cache sets.
    return @intCast(smallHome(max_registers) + buffer * (capacity * @sizeOf(i64) + 5 * 128));
}

/// The largest block whose `live` f32 registers take half of a 32 KiB cache, and whose `buffers` fit a frame.
pub fn capacityFor(live: usize, buffers: usize) usize {
    var capacity: usize = 8 * min_capacity;
    while (capacity > min_capacity and
        (live * capacity > 4 << 10 or buffers * capacity > max_registers * min_capacity)) capacity /= 2;
    return capacity;
}

/// What the kernel computed, as rows `pitch` elements of `size` bytes apart. If the program spreads its results,
/// each row is one vector that holds its result in every lane.
pub const Results = struct { address: usize = 0, pitch: usize = 0, size: usize = 0 };

pub const Frame = extern struct {
    /// The run whose hoisted values it holds.
    serial: u64,
    /// That run's tensors that are worth prefetching.
    streams: [Job.max_streams]Stream,
    stream_count: usize,
    registers: [max_registers]chains.View align(64),
    memory: [blockHome(max_registers + 1, min_capacity)]u8 align(64),

    /// Evaluates and stores every position of a tile of any size.
    pub fn run(frame: *Frame, job: *const Job, program: *const Program, whole: Tile, whole_results: Results) void {
        var tile = whole;
        const gapless = tile.columns == tile.pitch and (whole_results.size == 0 or whole_results.pitch == tile.pitch);
        const spreads = program.source.spread > 1;
        if (gapless and !spreads and (program.width == 0 or tile.columns < min_row)) {
            tile = .flat(tile.start, tile.rows * tile.columns);
        }

        const capacity = program.capacity;
        const limit = if (program.transposes) capacity / @min(tile.rows, program.transposingRows()) else capacity;
        const columns = if (tile.columns <= limit)
            tile.columns
        else
            simd.evenPiece(tile.columns, limit, if (program.transposes) lanes else 4 * lanes);
        const rows = if (tile.rows == 1) 1 else @max(1, capacity / simd.padded(columns));
        // A block that spans two planes of a layout is not evenly spaced, and has to be fetched run by run.
        const is_tall = program.height * columns >= if (program.transposes) lanes / 2 * columns else 2 * min_capacity;
        const follows_planes = is_tall and rows > 1 and tile.pitch == program.width;
        var row: usize = 0;
        while (row < tile.rows) {
            var block_rows = @min(rows, tile.rows - row);
            if (follows_planes) {
                block_rows = @min(block_rows, program.height - (tile.start / tile.pitch + row) % program.height);
            }
            defer row += block_rows;
            var column: usize = 0;
            while (column < tile.columns) : (column += columns) {
                var results = whole_results;
                results.address += (row * results.pitch + if (spreads) 0 else column) * results.size;
                const block: Tile = .{
                    .start = tile.start + row * tile.pitch + column,
                    .rows = block_rows,
                    .columns = @min(columns, tile.columns - column),
                    .pitch = tile.pitch,
                };
                frame.evaluate(job, program, block, results);
            }
        }
    }

    /// Over one block of up to the program's capacity.
    pub fn lastRegister(frame: *Frame, job: *const Job, program: *const Program, block: Tile) Operand {
        frame.evaluate(job, program, block, .{});
        return frame.registers[program.source.instructions.len - 1].operand;
    }

    /// The same, for a program that `leaves_product`.
    pub fn factors(frame: *Frame, job: *const Job, program: *const Program, block: Tile) [2]Operand {
        frame.evaluate(job, program, block, .{});
        const product = program.source.instructions[program.source.instructions.len - 1];
        return .{ frame.registers[product.a].operand, frame.registers[product.b].operand };
    }

    inline fn buffer(frame: *Frame, home: u32, size: usize, block: Tile) Operand {
        return .{
            .address = @intFromPtr(&frame.memory) + home,
            .pitch = simd.padded(block.columns) * size,
            .step = lanes * size,
        };
    }

    /// Makes the direct store of a load or a gather, if the block allows.
    fn move(frame: *Frame, job: *const Job, program: *const Program, step: *const compile.Step, block: Tile) bool {
        const from, const store = .{
            &program.source.loads[step.instruction.imm],
            &program.source.stores[step.direct_store.?],
        };
        if (store.guarded and job.isFaulted()) return false;
        return moves.move(
            .{ .access = &store.to, .base = job.address(store.to.region) },
            .{ .access = from, .base = job.address(from.region) },
            block,
            if (step.instruction.opcode == .gather) &frame.registers[step.instruction.a].operand else null,
            step.moves_runs,
        );
    }

    inline fn hoist(frame: *Frame, job: *const Job, program: *const Program) void {
        if (frame.serial != job.host.serial) {
            frame.serial = job.host.serial;
            frame.stream_count = 0;
            _ = frame.runSteps(job, program, program.hoisted, .flat(0, 1), .{});
            for (program.hoisted) |step| {
                frame.registers[step.register].operand = .{
                    .address = @intFromPtr(&frame.memory) + step.home,
                    .pitch = 0,
                    .step = 0,
                };
            }
            for (program.chain_locals) |register| {
                frame.registers[register].ofOneChunk(@intFromPtr(&frame.memory) + smallHome(register));
            }
            const is_alone = job.kernel.work == .map or program == job.prologue;
            const is_busy = !is_alone or program.operations >= min_prefetching_operations;
            if (is_busy and program.source.count >= trails.min_elements) {
                frame.stream_count = job.streams(program, &frame.streams).len;
            }
        }
    }

    /// A block without gaps is likely to be followed by the positions after it.
    fn trailsAfter(frame: *const Frame, block: Tile, room: *[Job.max_streams]trails.Trail) []trails.Trail {
        if (block.rows > 1 and block.columns != block.pitch) return &.{};
        const after = block.start + block.rows * block.columns;
        for (frame.streams[0..frame.stream_count], room[0..frame.stream_count]) |stream, *trail| {
            const pace = chains.chunk_vectors * lanes * stream.size;
            trail.* = .from(stream.address + after * stream.size, pace, stream.written);
        }
        return room[0..frame.stream_count];
    }

    fn evaluate(frame: *Frame, job: *const Job, program: *const Program, block: Tile, results: Results) void {
        frame.hoist(job, program);
        const stored = frame.runSteps(job, program, program.steps, block, results);
        for (program.source.stores, 0..) |*store, index| {
            if (stored >> @intCast(index) & 1 == 1 or (store.guarded and job.isFaulted())) continue;
            const base = job.address(store.to.region);
            const register = frame.registers[store.register].operand;
            if (store.index) |moved| {
                access.scatter(&store.to, base, block, register, frame.registers[moved.register].operand, moved.extent);
            } else access.store(&store.to, base, block, register);
        }
    }

    /// Returns the set of stores that it has made along the way.
    fn runSteps(
        frame: *Frame,
        job: *const Job,
        program: *const Program,
        steps: []const compile.Step,
        block: Tile,
        results: Results,
    ) u8 {
        const vectors = simd.divCeil(block.columns, lanes);
        var stored: u8 = 0;
        var room: [Job.max_streams]trails.Trail = undefined;
        var ahead: []trails.Trail = if (frame.stream_count > 0) frame.trailsAfter(block, &room) else &.{};
        for (steps) |*step| {
            const out = &frame.registers[step.register].operand;
            if (step.action == .fetch) {
                if (step.direct_store != null and frame.move(job, program, step, block)) {
                    stored |= @as(u8, 1) << @intCast(step.direct_store.?);
                } else frame.fetch(job, program, step, block, results);
                continue;
            }
            const a = &frame.registers[step.instruction.a].operand;
            const b = &frame.registers[step.instruction.b].operand;
            const c = &frame.registers[step.instruction.c].operand;
            const rows = if (step.action == .loop and a.pitch | b.pitch | c.pitch == 0) 1 else block.rows;
            const along = step.action == .link or a.step | b.step | c.step != 0;
            const bytes = @as(usize, step.size) * lanes;
            out.* = .{
                .address = @intFromPtr(&frame.memory) + step.home,
                .pitch = if (rows == 1) 0 else if (along) vectors * bytes else bytes,
                .step = if (along) bytes else 0,
            };
            if (step.direct_store) |index| direct: {
                const store = &program.source.stores[index];
                if (rows != block.rows or !along or block.columns % lanes != 0 or (store.guarded and job.isFaulted())) {
                    break :direct;
                }
                const grid = access.gridOf(&store.to.layout, block) orelse break :direct;
                if (grid.stride != 1) break :direct;
                out.* = .within(job.address(store.to.region), grid, store.to.dtype.size());
                stored |= @as(u8, 1) << @intCast(index);
            }
            switch (step.action) {
                .fetch => unreachable,
                .link => |ended| if (ended) |chain| {
                    chain.run(&frame.registers, rows, vectors, ahead);
                    ahead = &.{};
                },
                .loop => |loop| if (rows > 1 and along and out.isGapless(vectors) and
                    a.isGapless(vectors) and b.isGapless(vectors) and c.isGapless(vectors))
                {
                    loop(out, a, b, c, 1, rows * vectors);
                } else loop(out, a, b, c, rows, if (along) vectors else 1),
            }
        }
        return stored;
    }

    /// The steps that have no loop.
    inline fn fetch(
        frame: *Frame,
        job: *const Job,
        program: *const Program,
        step: *const compile.Step,
        block: Tile,
        results: Results,
    ) void {
        const instruction = &step.instruction;
        const home = frame.buffer(step.home, step.size, block);
        const out = &frame.registers[step.register].operand;
        out.* = home;
        switch (instruction.opcode) {
            .load => {
                const load = &program.source.loads[instruction.imm];
                // A scalar's layout need not have a stride of 0, and every lane must hold it.
                if (step.home < smallHome(max_registers)) {
                    var scalar = load.*;
                    scalar.layout.strides[0] = 0;
                    return access.load(&scalar, job.address(load.region), block, out, false);
                }
                if (step.stays_narrow) if (access.gridOf(&load.layout, block)) |grid| {
                    if (grid.stride == 1) {
                        out.* = .within(job.address(load.region), grid, load.dtype.size());
                        return;
                    }
                };
                access.load(load, job.address(load.region), block, out, step.in_place);
            },
            .result => out.* = .{
                .address = results.address,
                .pitch = results.pitch * results.size,
                .step = if (program.source.spread > 1) 0 else home.step,
            },
            .constant => {
                if (step.size == 8) {
                    simd.store(home.row(u64, 0), @splat(instruction.imm));
                } else simd.store(home.row(u32, 0), @splat(@truncate(instruction.imm)));
                out.* = .{ .address = home.address, .pitch = 0, .step = 0 };
            },
            .position => {
                for (0..block.rows) |row| {
                    var column: usize = 0;
                    while (column < block.columns) : (column += lanes) {
                        simd.store(
                            home.row(i32, row) + column,
                            simd.iota +% simd.ints(@intCast(block.start + row * block.pitch + column)),
                        );
                    }
                }
            },
            .bound => {
                const indices = frame.registers[instruction.a].operand;
                if (indices.pitch == 0) out.pitch = 0;
                if (indices.step == 0) out.step = 0;
                if (program.source.instructions[instruction.a].class == .i64) {
                    bound(i64, job, indices, instruction.imm, block, home);
                } else bound(i32, job, indices, instruction.imm, block, home);
            },
            .gather => {
                const load = &program.source.loads[instruction.imm];
                const indices = &frame.registers[instruction.a].operand;
                access.gather(load, job.address(load.region), block, indices, step.moves_runs, out);
            },
            else => unreachable,
        }
    }
};

/// Writes the indices to `home`, with 0 for any that is out of range.
fn bound(comptime T: type, job: *const Job, indices: Operand, extent: u64, block: Tile, home: Operand) void {
    const Unsigned = @Int(.unsigned, @bitSizeOf(T));
    const V = simd.Vector(Unsigned);
    const none: V = @splat(0);
    const rows = if (indices.pitch == 0) 1 else block.rows;
    const columns = if (indices.step == 0) 1 else block.columns;
    // A negative index is taken for a huge one.
    var largest = none;
    for (0..rows) |row| {
        var column: usize = 0;
        while (column < columns) : (column += lanes) {
            const index = simd.load(indices.row(Unsigned, row) + column);
            const inside = index < @as(V, @splat(@intCast(extent)));
            simd.store(home.row(u32, row) + column, @truncate(simd.select(inside, index, none)));
            largest = @max(largest, simd.keepFirst(index, columns - column, none));
        }
    }
    if (@reduce(.Max, largest) < extent) return;
    for (0..rows) |row| for (indices.row(T, row)[0..columns]) |value| {
        if (value < 0 or value >= extent) return raise(job.fault(), value, extent);
    };
}

fn raise(fault: *table.Fault, index: i64, extent: u64) void {
    if (@cmpxchgStrong(u32, &fault.raised, 0, 1, .monotonic, .monotonic) != null) return;
    fault.index = std.math.lossyCast(i32, index);
    fault.extent = @intCast(extent);
}

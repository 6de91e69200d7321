//! Tensor memory: size classes four to an octave, each with a list of free blocks.
//! A block also owns the packed copies that kernels have made of its contents.

const std = @import("std");
const Binding = @import("../backend.zig").Binding;
const Memory = @import("../backend.zig").Memory;
const failure = @import("../system/failure.zig");
const host = @import("../system/heap.zig");
const sync = @import("../system/sync.zig");
const interface = @import("interface.zig");
const machine = @import("machine.zig");
const pages = @import("pages.zig");

const header_bytes = 64;
/// Smaller blocks come from malloc.
const mapped_bytes = 128 << 10;
/// Smaller blocks that are left behind add up to little.
const least_outgrown_bytes = 16 << 10;
/// Free blocks may add up to the bytes in use, or to this if that is more.
const retained_floor = 256 << 20;
/// Blocks of a class that has freed none for this long were left by earlier work.
const stale_nanoseconds = std.time.ns_per_s / 2;
/// Bounds the search through one block's packed copies.
const copies_per_block = 256;
/// With safety checks on, it fills what follows a block's bytes. It reads as NaN.
const canary = 0xff;

const Block = struct {
    next_free: ?*Block = null,
    /// Where the underlying allocation starts.
    base: [*]u8,
    class: u8,
    copies: ?*Copy = null,
    /// In `Heap.copied`, while it has any.
    link: std.DoublyLinkedList.Node = .{},
    /// That of the contents which `copies` were made from.
    stamp: u64 = 0,
};

const Copy = struct { next: ?*Copy, key: interface.PackedKey, memory: ?Memory = null, uses: u8 = 1 };

/// A class keeps as many mapped blocks as it has had to make again. So what a loop frees is kept from its second round
/// on, and what is freed for good, such as a model or a cache that has been outgrown, goes back to the system.
const FreeList = struct {
    first: ?*Block = null,
    count: u32 = 0,
    allowance: u32 = 0,
    /// Blocks that went back for want of an allowance, and have not been made again.
    refused: u32 = 0,
    /// When it last gained a block. Only for mapped classes.
    freed_at: u64 = 0,
};

fn classOf(bytes: u64) u8 {
    const last = @max(bytes, 257) - 1;
    const octave = std.math.log2_int(u64, last);
    return @intCast(@as(u64, octave - 8) * 4 + (last >> (octave - 2) & 3));
}

fn classBytes(class: u8) u64 {
    return @as(u64, 5 + class % 4) << @intCast(class / 4 + 6);
}

pub const Heap = struct {
    /// What the machine or container can hold.
    limit: u64,
    /// What the rest of the process, and other processes, leave of that now.
    room: *const fn () u64 = machine.room,
    /// What may be taken from the system before `room`, which reads several files, is asked again.
    credit: u64 = 0,
    mutex: sync.Mutex = .{},
    free: [224]FreeList = @splat(.{}),
    free_bytes: u64 = 0,
    copied: std.DoublyLinkedList = .{},
    /// As requested: the rest of a block's class is never touched.
    used_bytes: u64 = 0,

    pub fn allocate(heap: *Heap, bytes: u64) failure.Error!Memory {
        heap.mutex.lock();
        defer heap.mutex.unlock();
        return heap.take(bytes) orelse failure.fail(
            error.OutOfMemory,
            "cannot allocate {Bi:.1} on the CPU: tensors hold {Bi:.1} of its {Bi:.1}, and {Bi:.1} is free",
            .{ bytes, heap.used_bytes, heap.limit, @min(heap.room(), heap.limit -| heap.used_bytes) },
        );
    }

    pub fn release(heap: *Heap, memory: Memory) void {
        heap.mutex.lock();
        defer heap.mutex.unlock();
        heap.give(memory);
        heap.shrinkTo(@max(heap.used_bytes, @min(retained_floor, heap.limit / 8)));
    }

    /// Drops the packed copies too, so no kernel may be running.
    pub fn trim(heap: *Heap) void {
        heap.mutex.lock();
        defer heap.mutex.unlock();
        while (heap.copied.first) |link| heap.dropCopies(@fieldParentPtr("link", link));
        heap.shrinkTo(0);
    }

    /// Makes room only when the same contents have been asked for before, at least `earlier_uses` times, so that data
    /// which is used once is never copied.
    pub fn packedCopy(
        heap: *Heap,
        of: Binding,
        key: interface.PackedKey,
        bytes: usize,
        earlier_uses: u8,
    ) interface.Packed {
        if (of.stamp == 0) return .{};
        heap.mutex.lock();
        defer heap.mutex.unlock();
        const block: *Block = @ptrFromInt(of.memory.owner);
        if (block.stamp != of.stamp) heap.dropCopies(block);
        block.stamp = of.stamp;

        var count: usize = 0;
        var next = block.copies;
        while (next) |copy| : (next = copy.next) {
            count += 1;
            if (!std.mem.eql(u64, &copy.key, &key)) continue;
            if (copy.memory) |memory| return .{ .data = @ptrFromInt(memory.address), .filled = true };
            copy.uses +|= 1;
            if (copy.uses <= earlier_uses) return .{};
            copy.memory = heap.takeSpare(bytes) orelse return .{};
            return .{ .data = @ptrFromInt(copy.memory.?.address) };
        }
        if (count == copies_per_block) return .{};
        const copy = host.allocator.create(Copy) catch return .{};
        if (count == 0) heap.copied.append(&block.link);
        copy.* = .{ .next = block.copies, .key = key };
        block.copies = copy;
        return .{};
    }

    /// For a copy that its maker releases, and can do without.
    pub fn allocateCopy(heap: *Heap, bytes: u64) ?Memory {
        heap.mutex.lock();
        defer heap.mutex.unlock();
        return heap.takeSpare(bytes);
    }

    /// A copy only saves time, so it must not crowd out tensors.
    fn takeSpare(heap: *Heap, bytes: u64) ?Memory {
        return if (heap.used_bytes + bytes > heap.limit / 2) null else heap.take(bytes);
    }

    fn take(heap: *Heap, bytes: u64) ?Memory {
        if (bytes > heap.limit -| heap.used_bytes) return null;
        const padded = std.mem.alignForward(u64, bytes, 64);
        const class = classOf(header_bytes + padded + interface.overread_bytes);
        const block = heap.pop(class) orelse fresh: {
            heap.shrinkTo((heap.limit - heap.used_bytes - bytes) / 2);
            break :fresh heap.grow(class, padded) orelse retry: {
                heap.shrinkTo(0);
                pages.trimMalloc();
                break :retry heap.grow(class, padded) orelse return null;
            };
        };
        heap.used_bytes += padded;
        const memory: Memory = .{
            .address = @intFromPtr(block) + header_bytes,
            .bytes = bytes,
            .owner = @intFromPtr(block),
        };
        if (std.debug.runtime_safety) for (marginsOf(memory)) |margin| @memset(margin, canary);
        return memory;
    }

    fn grow(heap: *Heap, class: u8, bytes: u64) ?*Block {
        if (bytes <= heap.credit) {
            heap.credit -= bytes;
        } else {
            const room = heap.room();
            heap.credit = (room -| bytes) / 8;
            if (bytes > room) return null;
        }
        const list = &heap.free[class];
        const outgrown = heap.popOutgrown(class);
        if (list.refused > 0 or outgrown != null) list.allowance +|= 1;
        list.refused -|= 1;
        if (outgrown) |block| if (enlarge(block, class)) |larger| return larger else destroy(block);
        return create(class, header_bytes + bytes);
    }

    /// A free block of a slightly smaller class. Tensors that grow from call to call, as a decoder's cache does, would
    /// otherwise leave their blocks behind in every class that they pass through.
    fn popOutgrown(heap: *Heap, class: u8) ?*Block {
        if (class == 0 or classBytes(class) < least_outgrown_bytes) return null;
        const block = heap.pop(class - 1) orelse return null;
        heap.free[class - 1].allowance -|= 1;
        return block;
    }

    fn give(heap: *Heap, memory: Memory) void {
        const block: *Block = @ptrFromInt(memory.owner);
        if (std.debug.runtime_safety) for (marginsOf(memory)) |margin| {
            if (!std.mem.allEqual(u8, margin, canary)) @panic("a kernel wrote outside its memory");
        };
        heap.dropCopies(block);
        heap.used_bytes -= std.mem.alignForward(u64, memory.bytes, 64);
        const list = &heap.free[block.class];
        if (classBytes(block.class) >= mapped_bytes and list.count >= list.allowance) {
            list.refused +|= 1;
            return destroy(block);
        }
        if (classBytes(block.class) >= mapped_bytes) list.freed_at = sync.now();
        heap.free_bytes += classBytes(block.class);
        block.next_free = list.first;
        list.first = block;
        list.count += 1;
    }

    fn dropCopies(heap: *Heap, block: *Block) void {
        if (block.copies != null) heap.copied.remove(&block.link);
        while (block.copies) |copy| {
            block.copies = copy.next;
            if (copy.memory) |memory| heap.give(memory);
            host.allocator.destroy(copy);
        }
    }

    fn pop(heap: *Heap, class: u8) ?*Block {
        const list = &heap.free[class];
        const block = list.first orelse return null;
        list.first = block.next_free;
        list.count -= 1;
        heap.free_bytes -= classBytes(class);
        return block;
    }

    /// Returns free blocks to the system, largest first. Stale ones go before all others, or they would have a loop's
    /// largest block made again in every round.
    fn shrinkTo(heap: *Heap, bytes: u64) void {
        if (heap.free_bytes <= bytes) return;
        const stale_before = sync.now() -| stale_nanoseconds;
        var class: u8 = heap.free.len - 1;
        while (heap.free_bytes > bytes and class >= classOf(mapped_bytes)) {
            const stale = if (heap.free[class].freed_at < stale_before) heap.pop(class) else null;
            if (stale) |block| destroy(block) else class -= 1;
        }
        class = heap.free.len - 1;
        while (heap.free_bytes > bytes) {
            if (heap.pop(class)) |block| destroy(block) else class -= 1;
        }
    }
};

fn marginsOf(memory: Memory) [2][]u8 {
    const start: [*]u8 = @ptrFromInt(memory.owner);
    return .{ start[@sizeOf(Block)..header_bytes], start[header_bytes + memory.bytes ..][0..interface.overread_bytes] };
}

fn create(class: u8, used_bytes: u64) ?*Block {
    const bytes = classBytes(class);
    const base: [*]u8 = if (bytes < mapped_bytes)
        @ptrCast(std.c.malloc(bytes + 64) orelse return null)
    else
        pages.map(bytes, used_bytes) orelse return null;
    const block: *Block = @ptrFromInt(std.mem.alignForward(usize, @intFromPtr(base), 64));
    block.* = .{ .base = base, .class = class };
    return block;
}

/// Keeps the pages that it has touched, where the system can.
fn enlarge(block: *Block, class: u8) ?*Block {
    if (classBytes(block.class) < mapped_bytes) return null;
    const base = pages.enlarge(block.base, classBytes(block.class), classBytes(class)) orelse return null;
    const larger: *Block = @ptrCast(@alignCast(base));
    larger.* = .{ .base = base, .class = class };
    return larger;
}

fn destroy(block: *Block) void {
    const bytes = classBytes(block.class);
    if (bytes < mapped_bytes) std.c.free(block.base) else pages.unmap(block.base, bytes);
}

test "a size class holds its request and wastes at most a quarter" {
    var bytes: u64 = 257;
    while (bytes < 1 << 40) : (bytes += bytes / 7) {
        try std.testing.expect(classBytes(classOf(bytes)) >= bytes and classBytes(classOf(bytes)) <= bytes + bytes / 4);
    }
}

test "the heap reuses blocks, bounds what it keeps and refuses more than its limit" {
    var heap: Heap = .{ .limit = 8 << 20 };
    defer heap.trim();
    const first = try heap.allocate(1000);
    try std.testing.expectEqual(0, first.address % 64);
    heap.release(first);
    const second = try heap.allocate(990);
    try std.testing.expectEqual(first.address, second.address);
    heap.release(second);

    heap.release(try heap.allocate(6 << 20));
    const large = try heap.allocate(6 << 20);
    try std.testing.expectError(error.OutOfMemory, heap.allocate(3 << 20));
    try std.testing.expectError(error.OutOfMemory, heap.allocate(std.math.maxInt(u64)));
    heap.release(large);
    try std.testing.expect(heap.used_bytes == 0 and heap.free_bytes <= 1 << 20);
}

test "large blocks are kept only once they have been wanted again" {
    var heap: Heap = .{ .limit = 1 << 30 };
    defer heap.trim();
    var blocks: [5]Memory = undefined;
    for ([_][2]usize{ .{ 5, 0 }, .{ 2, 2 }, .{ 2, 2 }, .{ 5, 5 }, .{ 1, 5 } }) |round| {
        const count, const kept = round;
        for (blocks[0..count]) |*memory| memory.* = try heap.allocate(1_000_000);
        for (blocks[0..count]) |memory| heap.release(memory);
        try std.testing.expectEqual(kept << 20, heap.free_bytes);
    }
}

test "what earlier work has left goes back before the block that a loop needs in every round" {
    var heap: Heap = .{ .limit = 64 << 20 };
    defer heap.trim();
    const earlier, const looped = .{ 3_000_000, 6_000_000 };
    for (0..2) |_| heap.release(try heap.allocate(earlier));
    try std.testing.expectEqual(1, heap.free[classOf(earlier)].count);
    heap.free[classOf(earlier)].freed_at = 0;
    for (0..2) |_| heap.release(try heap.allocate(looped));
    try std.testing.expectEqual(0, heap.free[classOf(earlier)].count);
    try std.testing.expectEqual(1, heap.free[classOf(looped)].count);
}

test "blocks that grow a little at a time leave none behind" {
    var heap: Heap = .{ .limit = 1 << 30 };
    defer heap.trim();
    var bytes: u64 = 20_000;
    var held = try heap.allocate(bytes);
    while (bytes < 8 << 20) : (bytes += bytes / 50) {
        const next = try heap.allocate(bytes);
        @memset(@as([*]u8, @ptrFromInt(next.address))[0..bytes], 1);
        heap.release(held);
        held = next;
        try std.testing.expect(heap.free_bytes <= 2 * bytes);
    }
    heap.release(held);
}

test "the heap takes no more than others leave, once it has given back its free blocks" {
    const system = struct {
        var heap: Heap = .{ .limit = 64 << 20, .room = room };
        var others: u64 = 40 << 20;
        fn room() u64 {
            return heap.limit -| others -| heap.used_bytes -| heap.free_bytes;
        }
    };
    const heap = &system.heap;
    defer heap.trim();
    try std.testing.expectError(error.OutOfMemory, heap.allocate(25 << 20));
    for (0..2) |_| heap.release(try heap.allocate(6 << 20));
    heap.release(try heap.allocate(23 << 20));

    var hoard: [400]Memory = undefined;
    var count: usize = 0;
    while (count < hoard.len) : (count += 1) hoard[count] = heap.allocate(64 << 10) catch break;
    try std.testing.expectEqual((24 << 20) / (64 << 10), count);
    for (hoard[0..count]) |memory| heap.release(memory);

    system.others = 0;
    heap.release(try heap.allocate(60 << 20));
}

test "a packed copy is made after enough uses, and goes with its source's contents or a trim" {
    var heap: Heap = .{ .limit = 8 << 20 };
    defer heap.trim();
    const memory = try heap.allocate(64);
    const key: interface.PackedKey = @splat(1);
    for (1..3) |stamp| {
        const earlier: u8 = @intCast(stamp);
        const binding: Binding = .{ .memory = memory, .stamp = stamp };
        for (0..earlier) |_| try std.testing.expectEqual(null, heap.packedCopy(binding, key, 256, earlier).data);
        const made = heap.packedCopy(binding, key, 256, earlier);
        try std.testing.expect(made.data != null and !made.filled);
        try std.testing.expectEqual(
            interface.Packed{ .data = made.data, .filled = true },
            heap.packedCopy(binding, key, 256, earlier),
        );
    }
    heap.trim();
    try std.testing.expectEqual(64, heap.used_bytes);
    for (0..2) |_| _ = heap.packedCopy(.{ .memory = memory, .stamp = 2 }, key, 256, 1);
    try std.testing.expectEqual(64 + 256, heap.used_bytes);
    heap.release(memory);
    try std.testing.expect(heap.used_bytes == 0 and heap.copied.first == null);
}

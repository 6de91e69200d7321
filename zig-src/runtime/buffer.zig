//! The storage behind tensors, and whether its contents can be trusted.

const std = @import("std");
const failure = @import("../system/failure.zig");
const Device = @import("device.zig").Device;
const Memory = @import("../backend.zig").Memory;
const Error = failure.Error;
const allocator = @import("../system/heap.zig").allocator;

pub const Buffer = struct {
    device: *Device,
    /// Meaningless when `bytes` is 0.
    memory: Memory,
    bytes: u64,
    /// One for all its handles together, and one for each queued job that uses it.
    references: std.atomic.Value(u32) = .init(1),
    /// With more than one, a write copies first.
    handles: u32 = 0,
    /// The last queued job that writes it. Only a download makes that another device's job.
    writer: *Device,
    ticket: u64 = 0,
    /// These two are set by jobs, so read them in one, or once the ticket has finished.
    stamp: u64 = 0,
    validity: ?*Validity = null,

    pub fn create(device: *Device, bytes: u64) Error!*Buffer {
        const buffer = try allocator.create(Buffer);
        errdefer allocator.destroy(buffer);
        const memory: Memory = if (bytes == 0) .{ .address = 0, .bytes = 0 } else try device.allocate(bytes);
        buffer.* = .{ .device = device, .memory = memory, .bytes = bytes, .writer = device };
        return buffer;
    }

    pub fn retain(buffer: *Buffer) void {
        _ = buffer.references.fetchAdd(1, .monotonic);
    }

    pub fn release(buffer: *Buffer) void {
        if (buffer.references.fetchSub(1, .acq_rel) > 1) return;
        if (buffer.bytes > 0) buffer.device.release(buffer.memory);
        buffer.setValidity(null);
        allocator.destroy(buffer);
    }

    pub fn awaitWriter(buffer: *const Buffer) void {
        _ = buffer.writer.queue.wait(buffer.ticket, null);
    }

    /// Of a CPU buffer.
    pub fn hostBytes(buffer: *const Buffer) []u8 {
        return if (buffer.bytes == 0) &.{} else @as([*]u8, @ptrFromInt(buffer.memory.address))[0..buffer.bytes];
    }

    pub fn setValidity(buffer: *Buffer, validity: ?*Validity) void {
        if (validity) |new| _ = new.references.fetchAdd(1, .monotonic);
        if (buffer.validity) |old| old.release();
        buffer.validity = validity;
    }

    /// Fails if the contents are known to be wrong. True if that is not known yet.
    pub fn isUnconfirmed(buffer: *const Buffer) Error!bool {
        const validity = buffer.validity orelse return false;
        return switch (validity.state.load(.acquire)) {
            .pending => true,
            .valid => false,
            .failed => validity.failure.raise(),
        };
    }
};

/// Whether work succeeded, where a failure shows only later. All that is computed from its results shares it,
/// so that no number that came of a bad index or a failed run is ever read.
pub const Validity = struct {
    references: std.atomic.Value(u32) = .init(1),
    state: std.atomic.Value(enum(u8) { pending, valid, failed }) = .init(.pending),
    failure: failure.Failure = undefined,

    /// Stands in when not even a validity can be allocated. Its first reference is never given up.
    var exhausted: Validity = .{
        .state = .init(.failed),
        .failure = .init(error.WasOutOfMemory, failure.host_exhausted, .{}),
    };

    pub fn create() Error!*Validity {
        const validity = try allocator.create(Validity);
        validity.* = .{};
        return validity;
    }

    pub fn invalidate(buffers: []const *Buffer, cause: failure.Failure) void {
        const validity = create() catch {
            for (buffers) |buffer| buffer.setValidity(&exhausted);
            return;
        };
        for (buffers) |buffer| buffer.setValidity(validity);
        validity.close(cause);
    }

    /// Settles it, and gives up the creator's reference.
    pub fn close(validity: *Validity, cause: ?failure.Failure) void {
        if (cause) |known| validity.failure = known;
        validity.state.store(if (cause == null) .valid else .failed, .release);
        validity.release();
    }

    fn release(validity: *Validity) void {
        if (validity.references.fetchSub(1, .acq_rel) == 1) allocator.destroy(validity);
    }
};

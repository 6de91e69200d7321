//! The barriers between commands. Each covers all memory, since kernels reach theirs by address.

const vk = @import("vk.zig");
const Device = @import("device.zig").Device;

pub fn barrier(device: *const Device, buffer: vk.CommandBuffer, between: enum { kernels, everything, host }) void {
    const Side = struct { stages: u32, reads: u32, writes: u32 };
    const kernels: Side = .{
        .stages = vk.PIPELINE_STAGE_COMPUTE_SHADER_BIT,
        .reads = vk.ACCESS_SHADER_READ_BIT,
        .writes = vk.ACCESS_SHADER_WRITE_BIT,
    };
    const everything: Side = .{
        .stages = kernels.stages | vk.PIPELINE_STAGE_TRANSFER_BIT,
        .reads = kernels.reads | vk.ACCESS_TRANSFER_READ_BIT,
        .writes = kernels.writes | vk.ACCESS_TRANSFER_WRITE_BIT,
    };
    const before = if (between == .kernels) kernels else everything;
    const after: Side = if (between == .host) .{
        .stages = vk.PIPELINE_STAGE_HOST_BIT,
        .reads = vk.ACCESS_HOST_READ_BIT,
        .writes = 0,
    } else before;
    const memory: vk.MemoryBarrier = .{ .srcAccessMask = before.writes, .dstAccessMask = after.reads | after.writes };
    device.commands.CmdPipelineBarrier(buffer, before.stages, after.stages, 0, 1, &memory, 0, null, 0, null);
}

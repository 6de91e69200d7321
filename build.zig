const std = @import("std");

pub fn build(b: *std.Build) void {
    const target = b.standardTargetOptions(.{ .default_target = .{ .cpu_model = .baseline } });
    const optimize = b.option(std.lang.Optimize, "optimize", "fast (the default), safe or debug") orelse .fast;

    const root = b.createModule(.{
        .root_source_file = b.path("zig-src/abi.zig"),
        .target = target,
        .optimize = optimize,
        .link_libc = true,
        .strip = optimize == .fast,
    });
    b.installArtifact(b.addLibrary(.{ .name = "gabbro", .linkage = .dynamic, .root_module = root }));
    b.step("test", "Run the Zig tests").dependOn(&b.addRunArtifact(b.addTest(.{ .root_module = root })).step);
    addGenerateStep(b);
}

fn addGenerateStep(b: *std.Build) void {
    const generator = b.addExecutable(.{
        .name = "generate",
        .root_module = b.createModule(.{ .root_source_file = b.path("zig-src/generate.zig"), .target = b.graph.host }),
    });
    const update = b.addUpdateSourceFiles();
    const outputs = [_][2][]const u8{
        .{ "typescript", "src/native/table.generated.ts" },
        .{ "glsl", "shaders/table.generated.glsl" },
    };
    for (outputs) |output| {
        const run = b.addRunArtifact(generator);
        run.addArg(output[0]);
        update.addCopyFileToSource(run.captureStdOut(.{}), output[1]);
    }
    b.step("generate", "Rewrite the constants that come from the op table").dependOn(&update.step);
}

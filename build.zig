const std = @import("std");
const Isa = @import("zig-src/cpu/isa.zig").Isa;

pub fn build(b: *std.Build) void {
    const target = b.standardTargetOptions(.{ .default_target = .{ .cpu_model = .baseline } });
    const optimize = b.option(std.lang.Optimize, "optimize", "fast (the default), safe or debug") orelse .fast;
    const only_isa = b.option(Isa, "isa", "Build the CPU kernels for this instruction set alone, which is quicker");
    const strip = b.option(bool, "strip", "Leave out symbols (the default for a fast build)") orelse
        (optimize == .fast);
    const filters = b.option([]const []const u8, "test-filter", "Run only the tests whose name has this") orelse &.{};

    const root = b.createModule(.{
        .root_source_file = b.path("zig-src/abi.zig"),
        .target = target,
        .optimize = optimize,
        .link_libc = true,
        .strip = strip,
    });
    addCpuKernels(b, root, only_isa);
    // Zig's own code generator, which a debug build would take, lacks some of the assembly here.
    const library = b.addLibrary(.{ .name = "gabbro", .linkage = .dynamic, .root_module = root, .use_llvm = true });
    b.installArtifact(library);
    const tests = b.addTest(.{ .root_module = root, .filters = filters, .use_llvm = true });
    const run_tests = b.addRunArtifact(tests);
    // A cached run reports no tests, and would not notice a change of machine or of GABBRO_CPU.
    run_tests.has_side_effects = true;
    b.step("test", "Run the Zig tests").dependOn(&run_tests.step);
    addGenerateStep(b);
}

/// Compiles the kernel module once for each instruction set, and tells `root` which ones it has.
fn addCpuKernels(b: *std.Build, root: *std.Build.Module, only: ?Isa) void {
    const target = root.resolved_target.?;
    const built = b.addOptions();
    for (std.enums.values(Isa)) |isa| {
        const wanted = isa.architecture() == target.result.cpu.arch and (only orelse isa) == isa;
        built.addOption(bool, @tagName(isa), wanted);
        if (!wanted) continue;

        var query = target.query;
        const x86 = std.Target.x86;
        switch (isa) {
            .baseline => query.cpu_model = .{ .explicit = &x86.cpu.x86_64 },
            .avx2 => query.cpu_model = .{ .explicit = &x86.cpu.x86_64_v3 },
            .avx512 => {
                query.cpu_model = .{ .explicit = &x86.cpu.x86_64_v4 };
                query.cpu_features_sub = x86.featureSet(&.{.prefer_256_bit});
            },
            .neon => {},
        }
        // The few processors with AVX2 that lack `prefetchw` take it for a no-op.
        if (isa == .avx2 or isa == .avx512) query.cpu_features_add = x86.featureSet(&.{.prfchw});
        const module = b.createModule(.{
            .root_source_file = b.path("zig-src/cpu_kernels.zig"),
            .target = b.resolveTargetQuery(query),
            .optimize = root.optimize,
            .link_libc = true,
            .strip = root.strip,
            .pic = true,
            .omit_frame_pointer = root.optimize == .fast,
        });
        root.addObject(b.addObject(.{ .name = b.fmt("kernels_{t}", .{isa}), .root_module = module, .use_llvm = true }));
    }
    root.addOptions("built_isas", built);
}

fn addGenerateStep(b: *std.Build) void {
    const generator = b.addExecutable(.{
        .name = "generate",
        .root_module = b.createModule(.{ .root_source_file = b.path("zig-src/generate.zig"), .target = b.graph.host }),
    });
    const update = b.addUpdateSourceFiles();
    const outputs = [_][2][]const u8{
        .{ "typescript", "src/native/table.generated.ts" },
        .{ "attributes", "src/graph/attributes.generated.ts" },
        .{ "glsl", "shaders/table.generated.glsl" },
        .{ "interface", "shaders/interface.generated.glsl" },
    };
    for (outputs) |output| {
        const run = b.addRunArtifact(generator);
        run.addArg(output[0]);
        update.addCopyFileToSource(run.captureStdOut(.{}), output[1]);
    }
    b.step("generate", "Rewrite the files that come from the op table and the shader table").dependOn(&update.step);
}

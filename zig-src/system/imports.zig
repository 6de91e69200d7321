//! The table through which a Linux executable calls the functions of shared libraries.

const std = @import("std");
const elf = std.elf;
const Rela = elf.Elf64.Rela;

/// Makes the executable's own calls of the function `name` go to `replacement`. Libraries keep the original.
/// If the system will not let the table be written, it stays as it is.
pub fn redirect(name: []const u8, replacement: *const anyopaque) void {
    const program: Executable = .find();
    const symbols: [*]const elf.Elf64.Sym = @ptrFromInt(program.table(elf.DT_SYMTAB) orelse return);
    const names: [*:0]const u8 = @ptrFromInt(program.table(elf.DT_STRTAB) orelse return);
    // The relative ones come first. They name no symbol, and take megabytes.
    const of_data = program.relocations(elf.DT_RELA, elf.DT_RELASZ)[program.entry(elf.DT_RELACOUNT) orelse 0 ..];
    for ([_][]const Rela{ of_data, program.relocations(elf.DT_JMPREL, elf.DT_PLTRELSZ) }) |relocations| {
        for (relocations) |relocation| {
            const symbol = std.mem.span(names + symbols[relocation.info.sym].name);
            if (std.mem.eql(u8, symbol, name)) program.write(program.base + relocation.offset, replacement);
        }
    }
}

const Executable = struct {
    base: usize,
    segments: []const elf.Elf64.Phdr,

    fn find() Executable {
        var found: Executable = undefined;
        _ = std.c.dl_iterate_phdr(takeFirst, &found);
        return found;
    }

    fn takeFirst(module: *std.c.dl_phdr_info, _: usize, into: ?*anyopaque) callconv(.c) c_int {
        const found: *Executable = @ptrCast(@alignCast(into));
        found.* = .{ .base = module.addr, .segments = module.phdr[0..module.phnum] };
        return 1;
    }

    fn segment(program: Executable, kind: elf.PT) ?elf.Elf64.Phdr {
        for (program.segments) |each| if (each.type == kind) return each;
        return null;
    }

    /// Of the dynamic section.
    fn entry(program: Executable, tag: i64) ?usize {
        const section = program.segment(.DYNAMIC) orelse return null;
        var entries: [*]const elf.Elf64_Dyn = @ptrFromInt(program.base + section.vaddr);
        while (entries[0].d_tag != elf.DT_NULL) : (entries += 1) if (entries[0].d_tag == tag) return entries[0].d_val;
        return null;
    }

    /// glibc has added the base to such an entry already, and musl has not.
    fn table(program: Executable, tag: i64) ?usize {
        const address = program.entry(tag) orelse return null;
        return if (address < program.base) program.base + address else address;
    }

    fn relocations(program: Executable, start_tag: i64, size_tag: i64) []const Rela {
        const first: [*]const Rela = @ptrFromInt(program.table(start_tag) orelse return &.{});
        return first[0 .. (program.entry(size_tag) orelse 0) / @sizeOf(Rela)];
    }

    fn write(program: Executable, slot: usize, function: *const anyopaque) void {
        const page_bytes = std.heap.pageSize();
        const page = std.mem.alignBackward(usize, slot, page_bytes);
        // The loader has made this segment read-only, but for a last page that it does not fill.
        const is_read_only = if (program.segment(.GNU_RELRO)) |relro|
            slot >= program.base + relro.vaddr and page + page_bytes <= program.base + relro.vaddr + relro.memsz
        else
            false;
        if (std.c.mprotect(@ptrFromInt(page), page_bytes, .{ .READ = true, .WRITE = true }) != 0) return;
        @atomicStore(*const anyopaque, @as(**const anyopaque, @ptrFromInt(slot)), function, .release);
        if (is_read_only) _ = std.c.mprotect(@ptrFromInt(page), page_bytes, .{ .READ = true });
    }
};

test "the executable's calls go to the replacement" {
    const calls = struct {
        extern "c" fn getpgrp() c_int;
        fn replacement() callconv(.c) c_int {
            return -7;
        }
    };
    redirect("getpgrp", &calls.replacement);
    try std.testing.expectEqual(-7, calls.getpgrp());
}

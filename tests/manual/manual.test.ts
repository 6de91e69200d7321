import { existsSync } from "node:fs";
import { join, posix } from "node:path";
import { test } from "node:test";
import { assert, assertEquals, assertStringIncludes } from "@std/assert";
import { guides, pages, type Program, programsOf, root, textOf } from "./pages.ts";

const prose = (page: string) => textOf(page).replace(/^ *```[^]*?^ *```$/gm, "");
const linksOf = (page: string) => [...prose(page).matchAll(/\]\((?!https?:)([^)\s]+)\)/g)].map(([, link]) => link);

/** As GitHub names them. */
function anchorsOf(page: string): string[] {
  const headings = [...prose(page).matchAll(/^#+ (.*)$/gm)];
  return headings.map(([, title]) => title.toLowerCase().replace(/[^\w -]/g, "").replaceAll(" ", "-"));
}

test("every link leads to a file, and to a heading in it", () => {
  const broken = pages.flatMap((page) =>
    linksOf(page).filter((link) => {
      const [path, anchor] = link.split("#"), target = path ? posix.join(posix.dirname(page), path) : page;
      return !existsSync(join(root, target)) || (anchor !== undefined && !anchorsOf(target).includes(anchor));
    }).map((link) => `${page}: ${link}`)
  );
  assertEquals(broken, []);
});

test("the README lists every guide", () => {
  const listed = linksOf("README.md");
  assertEquals(guides.filter((page) => page !== "README.md" && !listed.includes(page)), []);
});

// The programs do the same in Bun, which has its turn in the tests of the packages.
if ("Deno" in globalThis) {
  const { newProject } = await import("./project.ts");
  const transformers = import.meta.resolve("./transformers.d.ts");

  const printedBy = async (programs: Program[]): Promise<string> => {
    using project = newProject(transformers);
    let printed = "";
    for (const program of programs) printed += await project.run(program);
    return printed;
  };

  test("the manual's programs have the right types", async () => {
    using project = newProject(transformers);
    await project.checkTypes(guides.flatMap(programsOf));
  });

  const tutorial = "docs/tutorial.md";
  test("the tutorial's model learns, and its server answers as the page says", async () => {
    const printed = await printedBy(programsOf(tutorial));
    assert(Number(/unseen points: (.*)/.exec(printed)?.[1]) > 0.95, printed);
    for (const text of ["[ 0, 2 ]", '{"spiral":0,']) assertStringIncludes(printed, text);
  });

  for (const page of guides.filter((page) => page !== tutorial)) {
    const programs = programsOf(page).filter(({ downloads }) => !downloads);
    if (programs.length > 0) test(`the programs of ${page} run`, async () => void await printedBy(programs));
  }
}

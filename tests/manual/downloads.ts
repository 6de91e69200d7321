// Runs the manual's programs that download a model. Its name keeps it out of the suite: see "deno task test:downloads".
import { test } from "node:test";
import { guides, programsOf } from "./pages.ts";
import { newProject } from "./project.ts";

for (const program of guides.flatMap(programsOf).filter(({ downloads }) => downloads)) {
  test(`the program at ${program.place} runs`, async () => {
    using project = newProject("npm:@huggingface/transformers@4");
    console.log(await project.run(program));
  });
}

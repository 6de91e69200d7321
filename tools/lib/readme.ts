import manifest from "../../deno.json" with { type: "json" };
import npmManifest from "../../package.json" with { type: "json" };

/** From the sentence that sends the reader to a clone, up to the tasks that run there. */
const installFromClone = /^Gabbro is not on JSR or npm yet\b[^]*?(?=^Inside a clone)/m;

const installFromRegistry = `\`\`\`sh
bun add ${npmManifest.name}
deno add ${npmManifest.name}@jsr:${manifest.name}
\`\`\`

In Deno, run with \`-A\` or with [fewer permissions](docs/install.md#denos-permissions).

`;

/** The README as a registry shows it, where the package has been published whatever the repository's own says. */
export function packagedReadme(readme: string): string {
  return readme.replace(installFromClone, installFromRegistry);
}

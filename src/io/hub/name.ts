// `hf:owner/name[@revision][/path/in/repo]`. Every part of it becomes part of a path in the cache.

import { invalidArgument } from "../../tensor/arguments.ts";

export interface HubName {
  /** `owner/name`. */
  readonly repo: string;
  readonly revision: string;
  /** Empty for the whole repository. */
  readonly path: string;
}

/** The hub's own revisions under `refs/` have slashes. In any other, a slash is written `%2F`. */
const form = /^hf:(?:\/\/)?(\w[\w.-]*\/\w[\w.-]*)(?:@(refs\/(?:pr|convert)\/[^/]+|[^/]+))?(?:\/(.*?))?\/?$/s;

/** Whether a relative path stays within its folder, on every operating system. */
export function isPlainPath(path: string): boolean {
  return path.split("/").every((part) => !/^[. ]*$|[\\:\p{Cc}]/u.test(part));
}

export function parseName(op: string, text: string): HubName {
  const [, repo, written = "main", path = ""] = form.exec(text) ?? [];
  const revision = written.replaceAll(/%2f/gi, "/");
  // The cache writes the slash of `owner/name` as two dashes.
  if (repo && !/--|\.\./.test(repo) && isPlainPath(revision) && (path === "" || isPlainPath(path))) {
    return { repo, revision, path };
  }
  throw invalidArgument(op, `${JSON.stringify(text)} is not of the form hf:owner/name[@revision][/path/in/repo]`);
}

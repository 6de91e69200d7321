/** As in deno.json. A model file says which version wrote it. */
export const version = "0.1.0";

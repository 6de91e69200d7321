// Serves a handler on loopback, with the runtime's own server.

type Handler = (request: Request) => Promise<Response>;

declare const Bun: {
  serve(options: { hostname: string; port: number; fetch: Handler }): { port: number; stop(now: true): Promise<void> };
};

/** Port 0 is any free one. */
export function listen(handler: Handler, port: number): { url: string } & AsyncDisposable {
  const hostname = "127.0.0.1";
  if ("Bun" in globalThis) {
    const server = Bun.serve({ hostname, port, fetch: handler });
    return { url: `http://${hostname}:${server.port}`, [Symbol.asyncDispose]: () => server.stop(true) };
  }
  const server = Deno.serve({ hostname, port, onListen() {} }, handler);
  return { url: `http://${hostname}:${server.addr.port}`, [Symbol.asyncDispose]: () => server.shutdown() };
}

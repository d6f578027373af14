// The OpenID-certified oidc-provider, over HTTPS, with a login step that needs no page. Started by certified.py.
import { generateKeyPairSync } from "node:crypto";
import { createServer } from "node:https";
import { json } from "node:stream/consumers";
import Provider from "oidc-provider";

const { port, pem, client } = JSON.parse(process.env.SETTINGS);
const key = generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ format: "jwk" });
const accounts = new Map();
let onlyMethod = "";

const provider = new Provider(`https://127.0.0.1:${port}`, {
  clients: [client],
  jwks: { keys: [key] },
  cookies: { keys: ["for tests"] },
  pkce: { required: () => true },
  features: { devInteractions: { enabled: false } },
  claims: { email: ["email", "email_verified"], profile: ["name", "groups", "upn"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ ...accounts.get(sub), sub }) }),
});

provider.use(async (ctx, next) => {
  const [, route, name] = ctx.path.split("/");
  const method = ctx.get("Authorization") ? "client_secret_basic" : "client_secret_post";
  if (route === "users") {
    accounts.set(name, await json(ctx.req));
    ctx.status = 204;
  } else if (route === "only-method") {
    onlyMethod = name;
    ctx.status = 204;
  } else if (route === "interaction") {
    const accountId = ctx.get("X-Subject");
    const grant = new provider.Grant({ accountId, clientId: client.client_id });
    grant.addOIDCScope((await provider.interactionDetails(ctx.req, ctx.res)).params.scope);
    const result = { login: { accountId }, consent: { grantId: await grant.save() } };
    ctx.redirect(await provider.interactionResult(ctx.req, ctx.res, result));
  } else if (route === "token" && onlyMethod && method !== onlyMethod) {
    // oidc-provider takes a secret either way, whichever was registered. Stricter providers do not.
    ctx.status = 401;
    ctx.body = { error: "invalid_client" };
  } else {
    await next();
  }
});

createServer({ key: pem, cert: pem }, provider.callback()).listen(port, "127.0.0.1");

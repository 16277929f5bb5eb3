// A STAND-IN for an identity provider. It vouches for any name, so it must never be reachable by anyone else.
import { calculateJwkThumbprint, exportJWK, generateKeyPair, SignJWT } from "jose";

const ALGORITHM = "ES256";
const { privateKey, publicKey } = await generateKeyPair(ALGORITHM);
const jwk = await exportJWK(publicKey);
const kid = await calculateJwkThumbprint(jwk);

export const jwks = { keys: [{ ...jwk, kid, alg: ALGORITHM, use: "sig" }] };

export function issueToken(issuer: string, name: string, seconds: number): Promise<string> {
  return new SignJWT()
    .setProtectedHeader({ alg: ALGORITHM, kid })
    .setIssuer(issuer)
    .setAudience("rewake")
    .setSubject(name)
    .setIssuedAt()
    .setExpirationTime(`${seconds}s`)
    .sign(privateKey);
}

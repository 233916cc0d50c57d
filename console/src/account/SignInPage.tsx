import "./sign-in.css";

import { type ReactNode, useEffect, useState } from "react";

import { useChange, useGet } from "../api/queries";
import { Logo } from "../frame/Logo";
import { Button, ErrorNote, Field, Form, useTitle } from "../ui";
import { goToProvider, returnFromProvider, signInWithKey } from "./signIn";

export function SignInPage(): ReactNode {
  useTitle("Sign in");
  const [key, setKey] = useState("");
  const withKey = useChange(signInWithKey);
  const offer = useGet<{ issuer: string }>("/v1/outboard/login");
  const { mutate: finish, error: providerError } = useChange(returnFromProvider);
  useEffect(() => finish(), [finish]);

  return (
    <main className="sign-in">
      <div className="card stack">
        <Logo />
        <h1>Sign in</h1>
        <ErrorNote error={providerError} />
        {offer.data && <Provider />}
        <Form onSubmit={() => withKey.mutate(key)}>
          <Field label="API key">
            <input
              type="password"
              autoComplete="off"
              autoFocus
              required
              value={key}
              onChange={(event) => setKey(event.target.value)}
            />
          </Field>
          <ErrorNote error={withKey.error} />
          <Button type="submit" kind={offer.data ? "plain" : "primary"} busy={withKey.isPending}>
            Sign in
          </Button>
        </Form>
        <p className="muted small">
          An admin makes a key with <code>outboard token create</code>. On your own machine,{" "}
          <code>outboard ui</code> signs you in.
        </p>
      </div>
    </main>
  );
}

function Provider(): ReactNode {
  const [organization, setOrganization] = useState("local");
  const go = useChange(goToProvider);
  return (
    <>
      <Form onSubmit={() => go.mutate(organization.trim())}>
        <Field label="Organisation">
          <input value={organization} onChange={(event) => setOrganization(event.target.value)} />
        </Field>
        <ErrorNote error={go.error} />
        <Button type="submit" kind="primary" busy={go.isPending}>
          Continue with single sign-on
        </Button>
      </Form>
      <hr />
    </>
  );
}

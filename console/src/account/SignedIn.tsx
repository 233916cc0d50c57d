import { type ReactNode, useSyncExternalStore } from "react";

import { currentKey, onKeyChange } from "../api/key";
import { queryClient, useGet } from "../api/queries";
import { Loaded } from "../ui";
import { type Me, MeContext } from "./me";
import { SignInPage } from "./SignInPage";

// What one person fetched must not be shown to the next.
let keyOfCache = currentKey();
onKeyChange(() => {
  if (keyOfCache !== currentKey()) queryClient.clear();
  keyOfCache = currentKey();
});

/** Shows its children to someone with a key, and the sign-in page to anyone else. */
export function SignedIn({ children }: { children: ReactNode }): ReactNode {
  const key = useSyncExternalStore(onKeyChange, currentKey);
  return key ? <Account key={key}>{children}</Account> : <SignInPage />;
}

function Account({ children }: { children: ReactNode }): ReactNode {
  const me = useGet<Me>("/v1/outboard/about");
  return <Loaded query={me}>{(me) => <MeContext value={me}>{children}</MeContext>}</Loaded>;
}

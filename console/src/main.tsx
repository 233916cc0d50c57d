import "./styles/tokens.css";
import "./styles/base.css";

import { QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { Router } from "wouter";

import { SignedIn } from "./account/SignedIn";
import { takeKeyFromAddress } from "./account/signIn";
import { queryClient } from "./api/queries";
import { Frame } from "./frame/Frame";
import { applyTheme } from "./frame/theme";
import { Toasts } from "./ui";

applyTheme();
void takeKeyFromAddress();
window.addEventListener("hashchange", takeKeyFromAddress);

createRoot(document.getElementById("root") ?? document.body).render(
  <QueryClientProvider client={queryClient}>
    <Router base="/console">
      <SignedIn>
        <Frame />
      </SignedIn>
      <Toasts />
    </Router>
  </QueryClientProvider>,
);

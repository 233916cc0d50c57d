import { useQuery, type UseQueryResult } from "@tanstack/react-query";

import { ApiError, bytesUpTo, type Query } from "../../../api/client";
import { useVersionedKey } from "../../../api/queries";

const MOST_BYTES = 4 << 20;

/**
 * A patch's text, or null if it is too large to draw. After a rewind a step's number means another
 * step, so `version` names what the answer depends on.
 */
export function usePatch(
  address: string,
  span: Query,
  version: string,
  enabled = true,
): UseQueryResult<string | null> {
  return useQuery({
    queryKey: useVersionedKey(["patch", address, span], version),
    queryFn: async ({ signal }) => {
      const query = { ...span, max_bytes: MOST_BYTES };
      try {
        const bytes = await bytesUpTo(MOST_BYTES, address, query, signal);
        return bytes && new TextDecoder().decode(bytes);
      } catch (error) {
        if (error instanceof ApiError && error.status === 413) return null;
        throw error;
      }
    },
    placeholderData: (last, query) =>
      JSON.stringify(query?.queryKey[2]) === JSON.stringify(span) ? last : undefined,
    staleTime: Infinity,
    gcTime: 30_000,
    enabled,
  });
}

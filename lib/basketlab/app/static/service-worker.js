// Serves the shopper's page cache-first, so that it loads offline. storage.js stores the lists.
// pages.py prepends the constants VERSION and FILES to this script.
const CACHE_NAME = `basketlab-${VERSION}`;

addEventListener("install", (event) => {
  event.waitUntil(caches.open(CACHE_NAME).then((cache) => cache.addAll(FILES)).then(() => skipWaiting()));
});

addEventListener("activate", (event) => event.waitUntil(deleteStaleCaches().then(() => clients.claim())));

addEventListener("fetch", (event) => {
  const { request } = event;
  const url = new URL(request.url);
  const isPrecached = FILES.some((file) => new URL(file, location).pathname === url.pathname);
  if (!isPrecached) return;
  const cachedResponse = caches.match(request, { cacheName: CACHE_NAME, ignoreSearch: true, ignoreVary: true });
  event.respondWith(cachedResponse.then((response) => response ?? fetch(request)));
  if (request.mode === "navigate") event.waitUntil(unregisterIfNotServed());
});

async function deleteStaleCaches() {
  const staleNames = (await caches.keys()).filter((name) => name.startsWith("basketlab-") && name !== CACHE_NAME);
  await Promise.all(staleNames.map((name) => caches.delete(name)));
}

/** Unregister on a 404 for this script: another server has the origin, as is common for localhost:8000. */
async function unregisterIfNotServed() {
  const response = await fetch(location.href).catch(() => null);
  if (response?.status === 404) await registration.unregister();
}

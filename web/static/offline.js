// The page that stands in for one that can't be reached. It gives way as soon as that can.

const retry = () => fetch("/healthz").then(({ ok }) => ok && location.pathname !== "/offline" && location.reload()).catch(() => {});
addEventListener("online", retry);
setInterval(retry, 3000);

if (location.pathname === "/" || !(await caches.match("/", { ignoreVary: true }))) document.querySelector('a[href="/"]')?.remove();

// Finds the rejections that nothing handles, without the engine's help. See portable.py.
const $promises = (() => {
  'use strict'
  const { Promise, Proxy, WeakSet } = globalThis
  const { apply, defineProperty } = Reflect
  const { then } = Promise.prototype
  const watched = new WeakSet()
  const handled = new WeakSet()
  let tell, looking = false, lastLoop = 0

  // Both `await` and `then` ask a promise for its constructor, and a script has little other cause to.
  defineProperty(Promise.prototype, 'constructor', {
    get() {
      if (!looking && watched.has(this) && !handled.has(this)) {
        handled.add(this)
        tell(this, undefined, true)
      }
      return Promise
    },
    set(value) { defineProperty(this, 'constructor', { value, writable: true, configurable: true }) },
  })

  function onlyLooking(method, owner, parts) {
    const before = looking
    looking = true
    try {
      return apply(method, owner, parts)
    } finally {
      looking = before
    }
  }

  function watch(promise) {
    if (promise instanceof Promise && !watched.has(promise)) {
      watched.add(promise)
      onlyLooking(then, promise, [undefined, reason => void (handled.has(promise) || tell(promise, reason, false))])
    }
    return promise
  }

  const wrap = (maker, call = apply) => new Proxy(maker, { apply: (...parts) => watch(call(...parts)) })

  Promise.prototype.then = wrap(then)
  // Given a promise, it asks for the constructor and hands the same promise back.
  Promise.resolve = wrap(Promise.resolve, onlyLooking)
  for (const name of ['all', 'allSettled', 'any', 'race', 'reject', 'try']) Promise[name] = wrap(Promise[name])
  Array.fromAsync = wrap(Array.fromAsync)
  const { withResolvers } = Promise
  Promise.withResolvers = function () {
    const made = apply(withResolvers, this, [])
    watch(made.promise)
    return made
  }
  const generators = Object.getPrototypeOf(async function* () {}).prototype
  for (const name of ['next', 'return', 'throw']) generators[name] = wrap(generators[name])

  return Object.freeze({
    watch,
    wrap,
    call: (parts, body) => watch(apply(body, undefined, parts)),
    noteLoop(line) { if (line < 100_000) lastLoop = line }, // Our own code starts on that line.
    lastLoop: () => lastLoop,
    reportTo(listener) { tell ??= listener },
  })
})()

// Takes away what would make a run unrepeatable or compile code, and adds what scripts expect of a runtime.
(function (host, load) {
  'use strict'
  const { stringify } = JSON
  const define = (owner, name, value) =>
    Object.defineProperty(owner, name, { value, writable: true, configurable: true })

  const unrepeatable = (what, value) => function () {
    throw new Error(`${what} is not available, because a resumed run must repeat exactly. Pass ${value} in \`args\`.`)
  }
  const RealDate = Date
  RealDate.now = unrepeatable('Date.now()', 'the time')
  RealDate.prototype.constructor = globalThis.Date = new Proxy(RealDate, {
    apply: unrepeatable('Date()', 'the time'),
    construct: (target, parts, newTarget) =>
      parts.length ? Reflect.construct(target, parts, newTarget) : unrepeatable('new Date()', 'the time')(),
  })
  Math.random = unrepeatable('Math.random()', 'a seed or the values')
  define(globalThis, 'performance', { now: unrepeatable('performance.now()', 'the time') })
  define(globalThis, 'crypto', {
    randomUUID: unrepeatable('crypto.randomUUID()', 'the ids'),
    getRandomValues: unrepeatable('crypto.getRandomValues()', 'the values'),
  })
  for (const name of ['WeakRef', 'FinalizationRegistry', 'SharedArrayBuffer', 'Atomics']) delete globalThis[name]

  const noCompiler = () => function () {
    throw new EvalError('a script cannot run text as code. Write a function, or use JSON.parse() for data.')
  }
  for (const example of [function () {}, async function () {}, function* () {}, async function* () {}]) {
    const prototype = Object.getPrototypeOf(example)
    const standIn = define(noCompiler(), 'name', prototype.constructor.name)
    standIn.prototype = prototype
    define(prototype, 'constructor', standIn)
  }
  define(globalThis, 'Function', Function.prototype.constructor)
  define(globalThis, 'eval', noCompiler())

  for (const field of ['ok', 'output', 'text', 'result', 'content']) {
    Object.defineProperty(String.prototype, field, {
      get() { host.readField(stringify(this), field) },
      configurable: true,
    })
  }

  // Few scripts use these, so each is compiled on first use.
  const loaded = { __proto__: null }
  const library = name => (loaded[name] ??= load(name)())
  const lazyGlobals = {
    URL: 'url', URLSearchParams: 'url', TextEncoder: 'encoding', TextDecoder: 'encoding',
    structuredClone: 'clone', Intl: 'locale',
  }
  for (const [name, file] of Object.entries(lazyGlobals)) {
    Object.defineProperty(globalThis, name, {
      get: () => library(file)[name],
      set(value) { define(globalThis, name, value) },
      configurable: true,
    })
  }
  define(String.prototype, 'localeCompare', function (other, locales, options) {
    return library('locale').compare(String(this), String(other), options)
  })
  for (const type of [Number, BigInt]) {
    define(type.prototype, 'toLocaleString', function (locales, options) {
      return library('locale').formatNumber(this.valueOf(), options)
    })
  }
})

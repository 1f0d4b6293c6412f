// URL and URLSearchParams after the WHATWG standard, but hosts stay as written: no punycode, no IP forms.
(function () {
  'use strict'
  const DEFAULT_PORTS = { 'http:': '80', 'https:': '443', 'ws:': '80', 'wss:': '443', 'ftp:': '21', 'file:': '' }
  const isSpecial = protocol => Object.hasOwn(DEFAULT_PORTS, protocol)

  const escaper = pattern => text => text.toWellFormed().replace(pattern, char =>
    char < '\x80' ? `%${char.charCodeAt(0).toString(16).toUpperCase().padStart(2, '0')}` : encodeURIComponent(char))
  const escapeFragment = escaper(/[^!-~]|["<>`]/gu)
  const escapeQuery = escaper(/[^!-~]|["#<>']/gu)
  const escapePath = escaper(/[^!-~]|["#<>?`{}]/gu)
  const escapeUser = escaper(/[^!-~]|["#<>?`{}/:;=@[\\\]^|]/gu)
  const escapeField = escaper(/[^\w*.\- ]/gu)
  const unescapeField = text => text.replaceAll('+', ' ').replace(/(%[\da-f]{2})+/gi, run =>
    new TextDecoder('utf-8', { ignoreBOM: true }).decode(Uint8Array.fromHex(run.replaceAll('%', ''))))

  const parseQuery = text => text.replace(/^\?/, '').split('&').filter(Boolean)
    .map(field => /^([^=]*)=?(.*)$/s.exec(field).slice(1).map(unescapeField))

  let attach, refill

  class URLSearchParams {
    #pairs
    #changed = () => {}

    static {
      attach = (params, changed) => { params.#changed = changed }
      refill = (params, text) => { params.#pairs = parseQuery(text) }
    }

    constructor(init = '') {
      if (typeof init !== 'object' || init === null) this.#pairs = parseQuery(String(init))
      else this.#pairs = [...(init[Symbol.iterator] ? init : Object.entries(init))].map(pair => [...pair].map(String))
    }

    #replace(pairs) {
      this.#pairs = pairs
      this.#changed()
    }

    #matching(name, value) {
      return pair => pair[0] === String(name) && (value === undefined || pair[1] === String(value))
    }

    get size() { return this.#pairs.length }
    get(name) { return this.getAll(name)[0] ?? null }
    getAll(name) { return this.#pairs.filter(this.#matching(name)).map(pair => pair[1]) }
    has(name, value) { return this.#pairs.some(this.#matching(name, value)) }
    append(name, value) { this.#replace([...this.#pairs, [String(name), String(value)]]) }
    delete(name, value) { this.#replace(this.#pairs.filter(pair => !this.#matching(name, value)(pair))) }
    sort() { this.#replace(this.#pairs.toSorted(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0))) }

    set(name, value) {
      const first = this.#pairs.findIndex(this.#matching(name))
      const others = this.#pairs.filter(pair => pair[0] !== String(name))
      this.#replace(others.toSpliced(first < 0 ? others.length : first, 0, [String(name), String(value)]))
    }

    forEach(callback) { for (const [name, value] of this) callback(value, name, this) }
    entries() { return this.#pairs.map(pair => [...pair]).values() }
    keys() { return this.#pairs.map(pair => pair[0]).values() }
    values() { return this.#pairs.map(pair => pair[1]).values() }
    [Symbol.iterator]() { return this.entries() }
    toString() { return this.#pairs.map(pair => pair.map(escapeField).join('=')).join('&').replaceAll(' ', '+') }
  }

  function normalPath(path) {
    const kept = []
    const segments = path.split('/').slice(1)
    segments.forEach((segment, index) => {
      const dots = segment.replace(/%2e/gi, '.')
      if (dots === '..') kept.pop()
      if (dots !== '.' && dots !== '..') kept.push(escapePath(segment))
      else if (index === segments.length - 1) kept.push('')
    })
    return kept.map(segment => `/${segment}`).join('')
  }

  function parseAuthority(text, protocol) {
    const found = /^(?:([^:]*)(?::(.*))?@)?(\[[\da-f:.]+\]|[^\0- #/:<>?@[\\\]^|]*)(?::(\d*))?$/i.exec(text)
    if (!found) return null
    const [, username = '', password = '', host, digits] = found
    const port = digits ? String(Number(digits)) : ''
    const hostname = isSpecial(protocol) ? unescapeField(host.replaceAll('+', '%2B')).toLowerCase() : host
    if (Number(port) > 65535 || (DEFAULT_PORTS[protocol] && !/^[^\0- #%/<>?@\\^|]+$/.test(hostname))) return null
    return {
      username: escapeUser(username), password: escapeUser(password), hostname,
      port: port === DEFAULT_PORTS[protocol] ? '' : port,
    }
  }

  // The parts, with a null hostname if there is no authority; or null if the text is no URL.
  function parse(input, base) {
    const text = input.replace(/^[\0- ]+|[\0- ]+$|[\t\n\r]/g, '')
    let [, scheme, rest, query, fragment = ''] = /^([a-z][a-z\d+.-]*:)?([^?#]*)(\?[^#]*)?(#.*)?$/is.exec(text)
    const protocol = scheme?.toLowerCase() ?? base?.protocol
    if (!protocol) return null
    const special = isSpecial(protocol)
    if (special) rest = rest.replaceAll('\\', '/')
    const relative = !scheme || (special && protocol === base?.protocol)
    const ending = { protocol, search: escapeQuery(query ?? ''), hash: escapeFragment(fragment) }
    const nobody = { username: '', password: '', hostname: special ? '' : null, port: '' }
    if (rest.startsWith('//') || (!relative && DEFAULT_PORTS[protocol])) {
      const [, authority, path] = (DEFAULT_PORTS[protocol] ? /^\/*([^/]*)(.*)$/s : /^\/\/([^/]*)(.*)$/s).exec(rest)
      const owner = parseAuthority(authority, protocol)
      return owner && { ...owner, ...ending, pathname: normalPath(path || (special ? '/' : '')) }
    }
    if (!relative) {
      const opaque = !special && !rest.startsWith('/')
      return { ...nobody, ...ending, pathname: opaque ? rest : normalPath(rest.replace(/^\/?/, '/')) }
    }
    if (base.hostname === null && !base.pathname.startsWith('/') && !text.startsWith('#')) return null
    if (!rest) return { ...base, ...ending, search: query === undefined ? base.search : ending.search }
    const folder = rest.startsWith('/') ? '' : base.pathname.replace(/[^/]*$/, '') || '/'
    return { ...base, ...ending, pathname: normalPath(folder + rest) }
  }

  const prefixed = (mark, text) => (text === '' || text.startsWith(mark) ? text : mark + text)

  class URL {
    #parts
    #params = new URLSearchParams()

    constructor(input, base) {
      this.#take(parse(String(input), base === undefined ? null : new URL(base).#parts), input)
      attach(this.#params, () => { this.#parts.search = prefixed('?', String(this.#params)) })
    }

    #take(parts, input) {
      if (!parts) throw Object.assign(new TypeError('Invalid URL'), { code: 'ERR_INVALID_URL', input })
      this.#parts = parts
      refill(this.#params, parts.search)
    }

    // As the standard has it, a change that would make the URL invalid is ignored.
    #change(changes) { this.#take(parse(URL.#join({ ...this.#parts, ...changes }), null) ?? this.#parts) }

    static #join({ protocol, username, password, hostname, port, pathname, search, hash }) {
      const user = username || password ? `${username}${password && `:${password}`}@` : ''
      const authority = hostname === null ? '' : `//${user}${hostname}${port && `:${port}`}`
      return protocol + authority + pathname + search + hash
    }

    static canParse(input, base) { return URL.parse(input, base) !== null }

    static parse(input, base) {
      try {
        return new URL(input, base)
      } catch {
        return null
      }
    }

    get href() { return URL.#join(this.#parts) }
    set href(text) { this.#take(parse(String(text), null), text) }
    get origin() { return DEFAULT_PORTS[this.protocol] ? `${this.protocol}//${this.host}` : 'null' }
    get protocol() { return this.#parts.protocol }
    set protocol(text) { this.#change({ protocol: `${String(text).split(':')[0]}:` }) }
    get username() { return this.#parts.username }
    set username(text) { this.#change({ username: escapeUser(String(text)) }) }
    get password() { return this.#parts.password }
    set password(text) { this.#change({ password: escapeUser(String(text)) }) }
    get host() { return this.hostname + (this.port && `:${this.port}`) }
    set host(text) { this.#change({ hostname: String(text), port: /:\d+$/.test(text) ? '' : this.port }) }
    get hostname() { return this.#parts.hostname ?? '' }
    set hostname(text) { this.#change({ hostname: String(text) }) }
    get port() { return this.#parts.port }
    set port(text) { this.#change({ port: String(text) }) }
    get pathname() { return this.#parts.pathname }
    set pathname(text) { this.#change({ pathname: prefixed('/', escapePath(String(text))) }) }
    get search() { return this.#parts.search === '?' ? '' : this.#parts.search }
    set search(text) { this.#change({ search: prefixed('?', escapeQuery(String(text))) }) }
    get searchParams() { return this.#params }
    get hash() { return this.#parts.hash === '#' ? '' : this.#parts.hash }
    set hash(text) { this.#change({ hash: prefixed('#', String(text)) }) }
    toString() { return this.href }
    toJSON() { return this.href }
  }

  return { URL, URLSearchParams }
})

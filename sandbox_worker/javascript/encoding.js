// TextEncoder and TextDecoder, for UTF-8.
(function () {
  'use strict'
  // A well-formed sequence, or else the longest start of one, which becomes one U+FFFD.
  const TAIL = '[\\x80-\\xbf]'
  const START_OF_3 = `(?:\\xe0[\\xa0-\\xbf]|\\xed[\\x80-\\x9f]|[\\xe1-\\xec\\xee\\xef]${TAIL})`
  const START_OF_4 = `(?:\\xf0[\\x90-\\xbf]|\\xf4[\\x80-\\x8f]|[\\xf1-\\xf3]${TAIL})`
  const SEQUENCE = new RegExp(
    `([\\xc2-\\xdf]${TAIL}|${START_OF_3}${TAIL}|${START_OF_4}${TAIL}{2})|${START_OF_3}|${START_OF_4}${TAIL}?|[\\x80-\\xff]`,
    'g',
  )

  class TextEncoder {
    get encoding() { return 'utf-8' }

    encode(text = '') {
      const binary = unescape(encodeURIComponent(String(text).toWellFormed()))
      const bytes = new Uint8Array(binary.length)
      for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index)
      return bytes
    }
  }

  class TextDecoder {
    constructor(label = 'utf-8', { fatal = false, ignoreBOM = false } = {}) {
      if (!/^utf-?8$/i.test(label)) throw new RangeError(`TextDecoder reads only UTF-8, not ${label}`)
      Object.assign(this, { encoding: 'utf-8', fatal, ignoreBOM })
    }

    decode(input = new Uint8Array()) {
      const bytes = ArrayBuffer.isView(input)
        ? new Uint8Array(input.buffer, input.byteOffset, input.byteLength)
        : new Uint8Array(input)
      let binary = ''
      for (let at = 0; at < bytes.length; at += 8192) binary += String.fromCharCode(...bytes.subarray(at, at + 8192))
      const text = binary.replace(SEQUENCE, (_, whole) => {
        if (whole) return decodeURIComponent(escape(whole))
        if (this.fatal) throw new TypeError('the bytes are not valid UTF-8')
        return '\ufffd'
      })
      return this.ignoreBOM ? text : text.replace(/^\ufeff/, '')
    }
  }

  return { TextEncoder, TextDecoder }
})
